rule:
  id: how-are-we-doing
  name: Ask a regular for a score
  on_event: { type: shop.order_placed }
  applies_when: subject.features.order_count == 5
  then:
    propose_action: show_survey
    params: { survey_id: recommend_us }
