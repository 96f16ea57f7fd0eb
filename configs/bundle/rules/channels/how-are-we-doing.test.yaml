tests:
  - name: the fifth order brings the question
    rule: how-are-we-doing
    given: { subject.features.order_count: 5 }
    expect: fires

  - name: a newcomer is not asked
    rule: how-are-we-doing
    given: { subject.features.order_count: 1 }
    expect: skipped
