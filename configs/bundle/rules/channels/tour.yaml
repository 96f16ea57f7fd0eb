rule:
  id: tour
  name: Show a newcomer around
  on_event: { type: app.installed }
  then:
    propose_action: start_onboarding_flow
    params:
      flow_id: shop_tour
      start_step: 1
