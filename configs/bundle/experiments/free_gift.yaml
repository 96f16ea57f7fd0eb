# Half of those who consent to experiments get the rule. See the results with "pulse experiment report free_gift".
experiment:
  id: free_gift
  hypothesis: A gift after a large order brings the customer back within a week
  starts_at: 2026-01-01
  ends_at: 2036-01-01 # a real one runs for some weeks
  rollout: 1 # start lower, and raise it: nobody changes variant
  variants:
    - id: control # the first is what everyone else gets
    - id: gift
      bound_rule: free-gift
  metrics:
    primary: { metric: order_count@v1, as: rate } # the share who order again
    window: 7d
    guardrails: # central stops the experiment by itself if one is surely past its limit
      - { metric: banners_dismissed@v1, max_increase: 0.5 }
