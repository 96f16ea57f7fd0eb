template:
  id: whats_new_inbox
  action: post_to_inbox
  medium: in_app
  subject: New in the shop
  text: A lot has come in since your last order. Have a look when you have a moment.
  default_locale: en
