# What may be collected. An event or a field that is not listed here is refused.
contract: telemetry
version: 1.0.0

categories:
  shop:
    events:
      order_placed: # sent as "shop.order_placed"
        description: A customer completed the checkout
        purpose: analytics.usage # without consent to it, the event is not kept
        allowed_sources: [client, billing] # the source is that of the sender's key
        retention_days: 90 # or while a metric or dimension counts it: for good, if that has no window
        fields:
          total_cents: { type: u32, pii: false, required: true }
          item_count: { type: u16, pii: false, required: true }
          coupon: { type: string, pii: false, max_length: 64 }
          # A personal field is stripped by the sender, and again on arrival.
          delivery_note: { type: string, pii: true }
