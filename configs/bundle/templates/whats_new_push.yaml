template:
  id: whats_new_push
  action: send_push
  medium: push
  subject: New in the shop
  text: See what has come in since your last order.
  default_locale: en
