rule:
  id: chase-courier
  name: Ask after a parcel that is very late
  on_event: { type: shop.parcel_late }
  applies_when: event.days_late >= 5
  then:
    propose_action: chase_courier
    params:
      days_late: { expr: event.days_late }
