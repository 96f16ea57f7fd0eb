tests:
  - name: push comes first
    rule: win-back-push
    given: { subject.last_ordered_at: 61d ago }
    expect: fires

  - name: once a quarter is enough
    rule: win-back-push
    given: { subject.last_ordered_at: 61d ago, issued.win-back-push: 7d ago }
    expect: forbidden
