# One rule a file: on this event, when this holds, propose that.
rule:
  id: R0001
  name: Thank a customer for coming back
  priority: 10
  on_event:
    type: shop.order_placed
  # Metrics include the event that triggers the rule, so this is the second order.
  applies_when: subject.features.order_count@v1 == 2
  then:
    propose_action: show_ui_banner
    params:
      banner_id: welcome_back
