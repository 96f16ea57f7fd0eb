# What is computed for each person. A rule reads a metric as subject.features.<name>@v<version>.
contract: semantic
version: 1.0.0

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
