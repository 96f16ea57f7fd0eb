rule:
  id: free-gift
  name: Promise a gift after a large order
  group: gift
  on_event:
    type: shop.order_placed
  applies_when: event.item_count >= 5
  forbidden_when: rate_limit_hit("free-gift", subject, 30d)
  then:
    propose_action: show_ui_banner
    params:
      banner_id: free_gift
