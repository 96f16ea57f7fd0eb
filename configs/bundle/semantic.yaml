# What is computed for each person. A rule reads a metric as subject.features.<name>@v<version>.
contract: semantic
version: 1.0.0

# A dimension is set by events, and read as subject.<name>. Without a field, it is the event's time.
dimensions:
  last_ordered_at:
    type: timestamp
    keep: latest
    sources:
      - event: shop.order_placed

  # Templates choose their language by this one, and {send_day} its calendar by the next.
  locale:
    type: string
    sources: [{ event: app.preferences_changed, field: locale }]
  timezone:
    type: string
    sources: [{ event: app.preferences_changed, field: timezone }]

  # First-touch attribution: "keep: first" lets no later visit change the answer.
  installed_at:
    type: timestamp
    keep: first
    sources: [{ event: app.installed }]
  utm_source:
    type: string
    keep: first
    sources: [{ event: app.installed, field: utm_source }]
  utm_medium:
    type: string
    keep: first
    sources: [{ event: app.installed, field: utm_medium }]
  utm_campaign:
    type: string
    keep: first
    sources: [{ event: app.installed, field: utm_campaign }]
  referrer_domain:
    type: string
    keep: first
    sources: [{ event: app.installed, field: referrer_domain }]

# A cohort is a named condition. Scheduled rules run over one, and "pulse cohort list" counts it.
cohorts:
  lapsed:
    description: Has ordered, but not for two months
    definition: subject.last_ordered_at < now() - 60d
  from_launch:
    description: First came by a link of the launch campaign
    definition: subject.utm_campaign == "launch"

metrics:
  order_count:
    description: Orders so far, with the one being decided on
    type: count_per_subject
    sources:
      - event: shop.order_placed
    aggregation: count()
    consent_required: analytics.usage # without it, the metric is unknown
    version: 1

  spend_30d_cents:
    description: The total of the last 30 days' orders
    type: money_per_subject
    sources:
      - event: shop.order_placed
        field: total_cents
    aggregation: sum()
    window: rolling_30d # leave it out to count for ever
    consent_required: analytics.usage
    version: 1

  banners_dismissed:
    description: Banners that the customer closed
    type: count_per_subject
    sources:
      - event: app.banner_dismissed
      - event: app.action_dismissed
        filter: action_type == "show_ui_banner"
    aggregation: count()
    consent_required: analytics.usage
    version: 1

  referral_count:
    description: Friends brought so far. Who they are is known only to identity mapping.
    type: count_per_subject
    sources:
      - event: app.referral_succeeded
    aggregation: count()
    consent_required: referrals

  # One value for everyone, shown by "pulse metric list". No rule can read it.
  customers_30d:
    description: People who ordered in the last 30 days
    type: count_global
    sources:
      - event: shop.order_placed
    aggregation: distinct()
    window: rolling_30d
    consent_required: analytics.usage
