rule:
  id: tour-reminder
  name: Remind someone tomorrow of the tour that they left
  on_event: { type: app.onboarding_abandoned }
  then:
    propose_action: schedule_local_notification
    params:
      template_id: finish_tour
      deliver_at: { expr: now() + 1d }
      can_user_cancel: true
