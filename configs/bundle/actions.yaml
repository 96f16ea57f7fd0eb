# What may be done. A rule can propose only these, with parameters that fit.
contract: action
version: 1.0.0

actions:
  show_ui_banner:
    description: Put a banner on the customer's next page
    target: app
    side_effect: ui_state
    parameters:
      banner_id: { type: string, required: true, max_length: 64 }
      tone: { type: "enum[quiet, festive]" } # inside { }, a type with a comma needs quotes
    # Two decisions with one key are one: nobody gets the same banner twice in a UTC day.
    idempotency_key: "{subject_id}:{banner_id}:{now_day}"
    rate_limit:
      per_subject: { count: 3, window: 24h }
    requires_consent: personalization
    audit_class: ui_personalization
