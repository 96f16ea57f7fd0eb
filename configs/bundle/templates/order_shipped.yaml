template:
  id: order_shipped
  action: send_transactional_email
  medium: email
  subject: "{{i18n.title}}"
  text: "{{i18n.body}}"
  default_locale: en
  i18n:
    en:
      title: Order {{params.order_number}} is on its way
      body: Your parcel has left our warehouse.
    de:
      title: Bestellung {{params.order_number}} ist unterwegs
      body: Ihr Paket hat unser Lager verlassen.
