tests:
  - name: the third order brings the banner
    rule: third-order
    given: { subject.features.order_count: 3 }
    expect: fires
    params: { banner_id: free_delivery }

  - name: the fourth does not
    rule: third-order
    given: { subject.features.order_count: 4 }
    expect: skipped
