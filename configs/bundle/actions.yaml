# What may be done. A rule can propose only these, with parameters that fit.
contract: action
version: 1.0.0

actions:
  # In the app. The customer's device fetches these, and the SDK hands them to your code.

  show_ui_banner:
    description: Put a banner on the customer's next page
    target: app
    side_effect: ui_state
    parameters:
      banner_id: { type: string, required: true, max_length: 64 }
      tone: { type: "enum[quiet, festive]" } # inside { }, a type with a comma needs quotes
      placement: { type: "enum[top, modal, sidebar, settings_inline, onboarding_step]" }
      expires_at: { type: timestamp } # after this it is no longer delivered
    # Two decisions with one key are one: nobody gets the same banner twice in a UTC day.
    idempotency_key: "{subject_id}:{banner_id}:{now_day}"
    rate_limit:
      per_subject: { count: 5, window: 24h }
    requires_consent: personalization
    audit_class: ui_personalization

  start_onboarding_flow:
    description: Walk a newcomer through the shop
    target: app
    side_effect: ui_state
    parameters:
      flow_id: { type: string, required: true, max_length: 64 }
      start_step: { type: u8 }
      skip_completed_steps: { type: bool }
    idempotency_key: "{subject_id}:{flow_id}" # once, for good
    requires_consent: personalization
    audit_class: ui_personalization

  post_to_inbox:
    description: Leave a message that waits in the app until it is read
    target: app
    side_effect: ui_state
    parameters:
      template_id: { type: string, required: true } # one of templates/
      template_params: { type: "map<string, string>" }
      priority: { type: "enum[low, normal, high]" }
      deeplink: { type: string, max_length: 256 }
      expires_at: { type: timestamp }
    idempotency_key: "{subject_id}:{template_id}:{now_day}"
    requires_consent: personalization
    audit_class: ui_personalization

  show_survey:
    description: Ask a question
    target: app
    side_effect: ui_state
    parameters:
      survey_id: { type: string, required: true, max_length: 64 }
    idempotency_key: "{subject_id}:{survey_id}"
    rate_limit:
      per_subject: { count: 1, window: 30d }
    requires_consent: personalization
    audit_class: ui_personalization

  schedule_local_notification:
    description: Have the device show a reminder later, with no server involved
    target: app
    side_effect: ui_state
    parameters:
      template_id: { type: string, required: true }
      deliver_at: { type: timestamp, required: true }
      can_user_cancel: { type: bool }
    idempotency_key: "{subject_id}:{template_id}:{now_day}"
    requires_consent: local_notifications
    audit_class: ui_personalization

  show_referral_card:
    description: Invite the customer to share their code, which the app asks central for
    target: app
    side_effect: ui_state
    parameters:
      placement: { type: "enum[settings, post_action_modal, share_panel]", required: true }
    rate_limit:
      per_subject: { count: 1, window: 90d }
    requires_consent: personalization
    audit_class: ui_personalization

  # Mail and push. Central renders the template, and sends it where its config.yaml says.

  send_transactional_email:
    description: Tell a customer about their order
    target: external_provider
    side_effect: outbound_message
    parameters:
      template_id: { type: string, required: true }
      order_number: { type: string, required: true, max_length: 32 }
    idempotency_key: "{subject_id}:{template_id}:{order_number}"
    requires_consent: ops
    audit_class: outbound_communication

  send_marketing_email:
    description: Make an offer by mail
    target: external_provider
    side_effect: outbound_message
    parameters:
      template_id: { type: string, required: true }
      template_params: { type: "map<string, string>" }
      send_after: { type: timestamp } # it waits until then, and consent is checked again
    idempotency_key: "{subject_id}:{template_id}:{send_day}" # the day in the customer's own zone
    rate_limit:
      per_subject: { count: 2, window: 7d }
    requires_consent: marketing.email
    audit_class: outbound_communication

  send_push:
    description: Make an offer in a notification
    target: external_provider
    side_effect: outbound_message
    parameters:
      template_id: { type: string, required: true }
      deeplink: { type: string, max_length: 256 }
      priority: { type: "enum[normal, high]" }
    idempotency_key: "{subject_id}:{template_id}:{send_day}"
    rate_limit:
      per_subject: { count: 3, window: 24h }
    requires_consent: marketing.push
    audit_class: outbound_communication

  # Money. It needs a key, and a cap on every number.

  grant_referral_reward:
    description: Credit a customer for bringing a friend
    target: billing
    side_effect: billing_state_change
    parameters:
      reward_type: { type: "enum[credits, free_month]", required: true }
      reward_amount: { type: u32, required: true, max: 1000, unit: cents }
      referral_number: { type: u32, required: true, max: 20 }
    idempotency_key: "{subject_id}:{referral_number}" # one reward for each friend
    requires_consent: referrals
    audit_class: billing_credit

  # A marker concerns no person and goes nowhere. "pulse action issue" notes it, and "pulse action markers" lists it.

  mark_launch_event:
    description: Note a launch, to read the numbers around it by
    target: pulse
    side_effect: none
    parameters:
      launch_id: { type: string, required: true, max_length: 64 }
      channel: { type: "enum[product_hunt, show_hn, reddit, blog_post, other]", required: true }
      start: { type: timestamp, required: true }
      end: { type: timestamp }
      expected_traffic: { type: u32 }
    audit_class: meta
