tests:
  - name: the inbox stands in for push
    rule: win-back-inbox
    given: { subject.last_ordered_at: 61d ago, consent.marketing.push: false }
    expect: fires

  - name: and otherwise gives way
    rule: win-back-inbox
    given: { subject.last_ordered_at: 61d ago }
    expect: outranked
