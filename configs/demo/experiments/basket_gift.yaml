experiment:
  id: basket_gift
  hypothesis: A free sample in the basket leads more of the synthetic customers to order
  starts_at: 2026-01-01
  ends_at: 2035-01-01
  rollout: 1
  variants:
    - id: control
    - id: sample
      bound_rule: basket-gift
  metrics:
    primary: { metric: order_count@v1, as: rate }
    window: 15s # a real one is days long; this one closes while the demo starts
    guardrails:
      - { metric: banners_dismissed@v1, max_increase: 0.5 }
