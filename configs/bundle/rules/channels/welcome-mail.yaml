rule:
  id: welcome-mail
  name: Welcome a new customer by mail
  on_event: { type: shop.order_placed }
  applies_when: subject.features.order_count == 1
  then:
    propose_action: send_marketing_email
    params: { template_id: welcome }
