rule:
  id: R0002
  name: Offer express delivery after 200.00 in a month
  # Rules with the same action compete. If R0001 matches too, this one wins.
  priority: 20
  on_event:
    type: shop.order_placed
  # An order that arrives later than this still counts in the metrics, but triggers nothing.
  max_event_age: 1h
  # "all" and "any" nest. A rule is skipped when its condition is unknown...
  applies_when:
    all:
      - subject.features.spend_30d_cents@v1 >= 20_000
  # ...and forbidden when this one is true or unknown.
  forbidden_when:
    any:
      - rate_limit_hit("R0002", subject, 30d)
  then:
    propose_action: show_ui_banner
    params:
      banner_id: express_delivery
      tone: festive
