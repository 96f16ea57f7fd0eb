rule:
  id: R0003
  name: Invite a lapsed customer back, at most twice a year
  # No event sets this one off: central goes through the cohort every day at 09:00 UTC.
  on_schedule:
    cron: "0 9 * * *"
    cohort: lapsed
  forbidden_when: rate_limit_hit("R0003", subject, 180d)
  then:
    propose_action: show_ui_banner
    params:
      banner_id: we_miss_you
