actions:
  add_gift_to_basket:
    description: Put a free sample in the basket
    target: app
    side_effect: ui_state
    parameters:
      basket: { type: string, required: true, max_length: 32 }
    idempotency_key: "{subject_id}:{basket}"
    requires_consent: personalization
    audit_class: ui_personalization

  grant_goodwill_credit:
    description: Credit a customer whose parcel was late
    target: billing
    side_effect: billing_state_change
    parameters:
      cents: { type: u32, required: true, max: 2000, unit: cents }
    idempotency_key: "{subject_id}:{now_day}"
    requires_human_approval: true
    requires_consent: ops
    audit_class: billing_credit

  chase_courier:
    description: Ask the courier where a parcel is. The demo's webhook refuses this, to show a dead letter.
    target: external_provider
    side_effect: external_provider_call
    parameters:
      days_late: { type: u8, required: true }
    idempotency_key: "{subject_id}:{now_day}"
    requires_consent: ops
    audit_class: outbound_communication
