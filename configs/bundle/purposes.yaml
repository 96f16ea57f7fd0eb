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

  marketing.email:
    description: Send offers by mail. Every such mail has a link that revokes this.
    legal_basis: consent
    default_granted: false
    data_categories: [contact, order_history]

  marketing.push:
    description: Send offers as push notifications
    legal_basis: consent
    default_granted: false
    data_categories: [contact, order_history]

  marketing.attribution:
    description: Remember which link first brought the customer here
    legal_basis: consent
    default_granted: false
    data_categories: [campaign]

  local_notifications:
    description: Let the app set reminders on the customer's own device
    legal_basis: consent
    default_granted: false

  referrals:
    description: Count the friends whom a customer brings, and reward that
    legal_basis: consent
    default_granted: false

  experiments:
    description: Try out changes on some customers, and compare what they do
    legal_basis: consent
    default_granted: false
    data_categories: [order_history]

  ops:
    description: Tell customers about their orders, and learn whether mail arrives
    legal_basis: contract
    default_granted: true # needed to serve an order, so nobody is asked first
    data_categories: [contact]
