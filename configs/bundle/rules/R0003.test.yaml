tests:
  - name: two months of silence bring an invitation
    rule: R0003
    given:
      subject.last_ordered_at: 61d ago
    expect: fires

  - name: a recent customer is left alone
    rule: R0003
    given:
      subject.last_ordered_at: 59d ago
    expect: skipped
