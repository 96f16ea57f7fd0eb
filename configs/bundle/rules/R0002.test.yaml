tests:
  - name: exactly 200.00 is enough
    rule: R0002
    given:
      subject.features.spend_30d_cents: 20000
    expect: fires
    params: { banner_id: express_delivery, tone: festive }

  - name: the offer is made once a month
    rule: R0002
    given:
      subject.features.spend_30d_cents: 20000
      issued.R0002: 29d ago # when this rule last decided for the customer
    expect: forbidden

  - name: an order that was held up on its way triggers nothing
    rule: R0002
    given:
      subject.features.spend_30d_cents: 20000
    event_age: 2h
    expect: late
