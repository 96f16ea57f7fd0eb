tests:
  - name: a high score brings the card
    rule: ask-for-referral
    given: { event.score: 9, subject.features.referral_count: 0 }
    expect: fires

  - name: a middling one does not
    rule: ask-for-referral
    given: { event.score: 8, subject.features.referral_count: 0 }
    expect: skipped
