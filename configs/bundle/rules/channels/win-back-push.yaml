rule:
  id: win-back-push
  name: Tell a lapsed customer what is new, by push
  on_schedule: { cron: "0 17 * * 5", cohort: lapsed }
  # Rules of one group compete, so a customer gets this or win-back-inbox, and never both.
  group: win_back
  priority: 20
  applies_when: consent.marketing.push
  forbidden_when: rate_limit_hit("win-back-push", subject, 90d) or rate_limit_hit("win-back-inbox", subject, 90d)
  then:
    propose_action: send_push
    params: { template_id: whats_new_push, deeplink: /new }
