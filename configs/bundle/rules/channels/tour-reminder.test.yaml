tests:
  - name: leaving the tour sets a reminder
    rule: tour-reminder
    expect: fires

  - name: reminders have a purpose of their own
    rule: tour-reminder
    given: { consent.local_notifications: false }
    expect: consent
