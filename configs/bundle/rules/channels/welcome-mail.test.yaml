tests:
  - name: the first order brings the mail
    rule: welcome-mail
    given: { subject.features.order_count: 1 }
    expect: fires

  - name: not after unsubscribing
    rule: welcome-mail
    given: { subject.features.order_count: 1, consent.marketing.email: false }
    expect: consent
