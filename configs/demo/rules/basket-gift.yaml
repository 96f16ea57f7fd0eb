rule:
  id: basket-gift
  name: Add a sample to the basket
  on_event: { type: shop.basket_filled }
  then:
    propose_action: add_gift_to_basket
    params:
      basket: { expr: event.basket }
