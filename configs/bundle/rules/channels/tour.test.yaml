tests:
  - name: a first visit starts the tour
    rule: tour
    expect: fires
    params: { flow_id: shop_tour }

  - name: not without consent
    rule: tour
    given: { consent.personalization: false }
    expect: consent
