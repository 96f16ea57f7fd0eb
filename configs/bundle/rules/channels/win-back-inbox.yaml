rule:
  id: win-back-inbox
  name: The same in the inbox, for those who take no push
  on_schedule: { cron: "0 17 * * 5", cohort: lapsed }
  group: win_back
  priority: 10
  forbidden_when: rate_limit_hit("win-back-push", subject, 90d) or rate_limit_hit("win-back-inbox", subject, 90d)
  then:
    propose_action: post_to_inbox
    params: { template_id: whats_new_inbox, deeplink: /new }
