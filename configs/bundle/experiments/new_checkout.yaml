# An app reads it with flag("new_checkout"), also offline.
flag:
  id: new_checkout
  description: The checkout on one page
  rollout: 0.25
