# Why data is used. Every event and metric names a purpose, and a person grants or revokes each one.
# A file is known by its "contract" or "rule" key: its name, layout and comments do not change its id.
contract: purposes
version: 1.0.0 # for people; programs go by the hash

purposes:
  analytics.usage:
    description: Keep count of orders and of what they came to
    legal_basis: consent
    default_granted: false # what holds until the person answers; never true for consent
    data_categories: [order_history]

  personalization:
    description: Choose which offers the shop shows
    legal_basis: consent
    default_granted: false
    data_categories: [order_history]
