cohorts:
  customers:
    description: Has ordered at least once
    definition: subject.features.order_count@v1 >= 1
