rule:
  id: goodwill
  name: Make up for a late parcel
  on_event: { type: shop.parcel_late }
  max_event_age: 1h
  applies_when: event.days_late >= 2
  then:
    propose_action: grant_goodwill_credit
    params:
      cents: { expr: "min(event.days_late * 250, 2000)" }
