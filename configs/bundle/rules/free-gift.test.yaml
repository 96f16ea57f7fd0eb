tests:
  - name: a large order gets the gift, in the variant that has it
    rule: free-gift
    given: { event.item_count: 5 }
    expect: fires
