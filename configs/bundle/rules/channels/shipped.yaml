rule:
  id: shipped
  name: Say that the parcel is on its way
  on_event: { type: shop.order_shipped }
  max_event_age: 24h
  then:
    propose_action: send_transactional_email
    params:
      template_id: order_shipped
      order_number: { expr: event.order_number }
