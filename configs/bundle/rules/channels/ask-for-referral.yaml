rule:
  id: ask-for-referral
  name: Ask a happy customer who has brought nobody yet
  on_event: { type: survey.responded }
  applies_when: event.score >= 9 and subject.features.referral_count == 0
  forbidden_when: rate_limit_hit("ask-for-referral", subject, 90d)
  then:
    propose_action: show_referral_card
    params: { placement: post_action_modal }
