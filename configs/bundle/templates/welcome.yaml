# The words of a message. Try: pulse template preview configs/bundle welcome --locale de
template:
  id: welcome
  action: send_marketing_email
  medium: email
  subject: "{{i18n.title}}"
  # A marketing mail must link to unsubscribe_url in each body, or the bundle is refused.
  text: |
    {{i18n.title}}

    {{i18n.offer}}

    --
    Example Shop, 1 Market Street, Springfield
    {{i18n.leave}}: {{unsubscribe_url}}
  html: |
    <h1>{{i18n.title}}</h1>
    <p>{{i18n.offer}}</p>
    <hr>
    <p>Example Shop, 1 Market Street, Springfield. <a href="{{unsubscribe_url}}">{{i18n.leave}}</a></p>
  default_locale: en
  i18n:
    en:
      title: Thank you for your first order
      offer: After your third order, delivery is free.
      leave: Unsubscribe
    de:
      title: Danke für Ihre erste Bestellung
      offer: Nach Ihrer dritten Bestellung liefern wir kostenlos.
      leave: Abmelden
