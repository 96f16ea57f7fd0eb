rule:
  id: referral-reward
  name: 5.00 for each of the first twenty friends
  # Central reports this once for a friend, and never for one's own code.
  on_event: { type: app.referral_succeeded }
  max_event_age: 7d # a rule that moves money must say
  applies_when: event.referral_number <= 20
  then:
    propose_action: grant_referral_reward
    params:
      reward_type: credits
      reward_amount: 500
      referral_number: { expr: "min(event.referral_number, 20)" } # min shows the compiler that the cap holds
