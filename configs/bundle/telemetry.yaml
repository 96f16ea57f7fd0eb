# What may be collected. An event or a field that is not listed here is refused.
contract: telemetry
version: 1.0.0

categories:
  shop:
    events:
      order_placed: # sent as "shop.order_placed"
        description: A customer completed the checkout
        external_names: [Order Completed] # what Segment's clients call it, at a gateway
        purpose: analytics.usage # without consent to it, the event is not kept
        allowed_sources: [client, billing] # the source is that of the sender's key
        retention_days: 90 # then it is deleted, and the totals that counted it stay right
        fields:
          total_cents: { type: u32, pii: false, required: true }
          item_count: { type: u16, pii: false, required: true }
          coupon: { type: string, pii: false, max_length: 64 }
          # A personal field is stripped by the sender, and again on arrival.
          delivery_note: { type: string, pii: true }

      order_shipped:
        description: The parcel has left the warehouse
        purpose: ops
        allowed_sources: [billing] # a device could otherwise set off mail
        retention_days: 30
        fields:
          order_number: { type: string, pii: false, required: true, max_length: 32 }

  # The rest is what the channels report. Delete those that you do not use.
  # A decision_id ties a report to the decision that caused it.
  app:
    purpose: personalization # for each event here that names none
    events:
      installed:
        description: The first visit, with the campaign in the link that led to it
        purpose: marketing.attribution
        retention_days: 365
        fields:
          utm_source: { type: string, pii: false, max_length: 64 }
          utm_medium: { type: string, pii: false, max_length: 64 }
          utm_campaign: { type: string, pii: false, max_length: 64 }
          utm_content: { type: string, pii: false, max_length: 64 }
          utm_term: { type: string, pii: false, max_length: 64 }
          referrer_domain: { type: string, pii: false, max_length: 253 }
          app_version: { type: string, pii: false, max_length: 32 }

      preferences_changed:
        description: The language that messages are written in, and the zone whose days they count
        purpose: ops
        allowed_sources: [client, billing]
        retention_days: 365
        fields:
          locale: { type: string, pii: false, max_length: 35 }
          timezone: { type: string, pii: false, max_length: 64 }

      # Any action, as the SDK reports it
      action_shown:
        retention_days: 90
        fields:
          decision_id: { type: ulid, pii: false, required: true }
          action_type: { type: string, pii: false, max_length: 64 }
      action_clicked:
        retention_days: 90
        fields:
          decision_id: { type: ulid, pii: false, required: true }
          action_type: { type: string, pii: false, max_length: 64 }
      action_dismissed:
        retention_days: 90
        fields:
          decision_id: { type: ulid, pii: false, required: true }
          action_type: { type: string, pii: false, max_length: 64 }

      # Banners
      banner_shown:
        retention_days: 90
        fields:
          decision_id: { type: ulid, pii: false, required: true }
          banner_id: { type: string, pii: false, max_length: 64 }
          placement: { type: string, pii: false, max_length: 64 }
      banner_clicked:
        retention_days: 90
        fields:
          decision_id: { type: ulid, pii: false, required: true }
          banner_id: { type: string, pii: false, max_length: 64 }
          cta: { type: string, pii: false, max_length: 64 }
      banner_dismissed:
        retention_days: 90
        fields:
          decision_id: { type: ulid, pii: false, required: true }
          banner_id: { type: string, pii: false, max_length: 64 }
          reason: { type: string, pii: false, max_length: 64 }

      # Onboarding
      onboarding_flow_started:
        retention_days: 90
        fields: { decision_id: { type: ulid, pii: false, required: true } }
      onboarding_step_shown:
        retention_days: 90
        fields:
          decision_id: { type: ulid, pii: false, required: true }
          step: { type: u8, pii: false }
      onboarding_step_completed:
        retention_days: 90
        fields:
          decision_id: { type: ulid, pii: false, required: true }
          step: { type: u8, pii: false }
      onboarding_completed:
        retention_days: 90
        fields:
          decision_id: { type: ulid, pii: false, required: true }
          total_duration_ms: { type: duration_ms, pii: false }
      onboarding_abandoned:
        retention_days: 90
        fields:
          decision_id: { type: ulid, pii: false, required: true }
          last_step: { type: u8, pii: false }

      # The inbox
      inbox_delivered:
        retention_days: 90
        fields: { decision_id: { type: ulid, pii: false, required: true } }
      inbox_read:
        retention_days: 90
        fields: { decision_id: { type: ulid, pii: false, required: true } }
      inbox_action_clicked:
        retention_days: 90
        fields:
          decision_id: { type: ulid, pii: false, required: true }
          action_label: { type: string, pii: false, max_length: 64 }
      inbox_dismissed:
        retention_days: 90
        fields: { decision_id: { type: ulid, pii: false, required: true } }

      # Reminders that the device shows by itself
      local_notification_scheduled:
        purpose: local_notifications
        retention_days: 90
        fields: { decision_id: { type: ulid, pii: false, required: true } }
      local_notification_delivered:
        purpose: local_notifications
        retention_days: 90
        fields: { decision_id: { type: ulid, pii: false, required: true } }
      local_notification_opened:
        purpose: local_notifications
        retention_days: 90
        fields: { decision_id: { type: ulid, pii: false, required: true } }
      local_notification_cancelled:
        purpose: local_notifications
        retention_days: 90
        fields: { decision_id: { type: ulid, pii: false, required: true } }

      # Push
      push_received:
        purpose: marketing.push
        retention_days: 90
        fields: { decision_id: { type: ulid, pii: false, required: true } }
      push_opened:
        purpose: marketing.push
        retention_days: 90
        fields: { decision_id: { type: ulid, pii: false, required: true } }
      push_dismissed:
        purpose: marketing.push
        retention_days: 90
        fields: { decision_id: { type: ulid, pii: false, required: true } }

      # Referrals. Central alone can report them, and neither names the other person.
      referral_code_used:
        description: This customer came with a friend's code
        purpose: referrals
        allowed_sources: [central]
        retention_days: 365
      referral_succeeded:
        description: A friend used this customer's code
        purpose: referrals
        allowed_sources: [central]
        retention_days: 365
        fields:
          referral_number: { type: u32, pii: false, required: true } # 1 for the first friend

  survey:
    purpose: personalization
    events:
      shown:
        retention_days: 90
        fields: { decision_id: { type: ulid, pii: false, required: true } }
      responded:
        retention_days: 90
        fields:
          decision_id: { type: ulid, pii: false, required: true }
          survey_id: { type: string, pii: false, max_length: 64 }
          score: { type: u8, pii: false, max: 10 }
      dismissed:
        retention_days: 90
        fields: { decision_id: { type: ulid, pii: false, required: true } }

  # Central makes these from the mail provider's signed reports. Opens and clicks are not tracked.
  email:
    purpose: ops
    events:
      delivered:
        allowed_sources: [central]
        retention_days: 30
        fields: { decision_id: { type: ulid, pii: false, required: true } }
      bounced:
        allowed_sources: [central]
        retention_days: 30
        fields:
          decision_id: { type: ulid, pii: false, required: true }
          bounce_reason: { type: "enum[hard, soft]", pii: false }
      complained:
        allowed_sources: [central]
        retention_days: 30
        fields: { decision_id: { type: ulid, pii: false, required: true } }
