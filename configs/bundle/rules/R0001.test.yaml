# "pulse rule test" runs these. A file with the one key "tests" is no part of the bundle, or of its id.
tests:
  - name: the second order is thanked
    rule: R0001
    # By the names that rules use. Consent is granted unless a case says no, and all else is unknown.
    given:
      subject.features.order_count: 2
    expect: fires
    params: { banner_id: welcome_back }

  - name: the first order is not
    rule: R0001
    given:
      subject.features.order_count: 1
    expect: skipped

  - name: a big spender gets the better offer instead
    rule: R0001
    given:
      subject.features.order_count: 2
      subject.features.spend_30d_cents: 25000
    expect: outranked

  - name: nobody sees a banner without consent
    rule: R0001
    given:
      subject.features.order_count: 2
      consent.personalization: false
    expect: consent
