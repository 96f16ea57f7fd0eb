template:
  id: finish_tour
  action: schedule_local_notification
  medium: in_app
  subject: Finish the tour
  text: It goes on where you left it.
  default_locale: en
