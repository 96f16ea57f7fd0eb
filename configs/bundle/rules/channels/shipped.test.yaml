tests:
  - name: it needs no consent to marketing
    rule: shipped
    given: { event.order_number: A-1001, consent.marketing.email: false }
    expect: fires
    params: { order_number: A-1001 }
