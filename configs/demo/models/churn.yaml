model:
  name: churn_prob_14d
  description: The chance that a synthetic customer orders nothing in the next two weeks
  kind: churn
  consent_required: personalization
  inputs:
    - subject.features.order_count@v1
    - subject.features.spend_30d_cents@v1
    - subject.last_ordered_at
    - subject.utm_source
  activity: [{ event: shop.order_placed }]
  horizon: 14d
