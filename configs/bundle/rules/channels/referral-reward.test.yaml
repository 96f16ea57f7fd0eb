tests:
  - name: a friend earns 5.00
    rule: referral-reward
    given: { event.referral_number: 1 }
    expect: fires
    params: { reward_amount: 500, referral_number: 1 }

  - name: the twenty-first does not
    rule: referral-reward
    given: { event.referral_number: 21 }
    expect: skipped
