rule:
  id: third-order
  name: Free delivery after the third order
  priority: 10
  on_event: { type: shop.order_placed }
  applies_when: subject.features.order_count == 3
  then:
    propose_action: show_ui_banner
    params: { banner_id: free_delivery, placement: top }
