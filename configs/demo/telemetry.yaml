# "pulse dev --demo" lays this folder over the starter bundle. A file of the same name is merged into it.
categories:
  app:
    events:
      installed:
        allowed_sources: [client, billing]
  shop:
    events:
      basket_filled:
        description: A customer put something in the basket
        purpose: analytics.usage
        allowed_sources: [billing]
        retention_days: 90
        fields:
          basket: { type: string, pii: false, required: true, max_length: 32 }
      parcel_late:
        description: A parcel missed its promised day
        purpose: ops
        allowed_sources: [billing]
        retention_days: 30
        fields:
          days_late: { type: u8, pii: false, required: true }
  search:
    events:
      performed:
        description: A customer searched. Only a keyed hash of the query is sent.
        purpose: analytics.usage
        allowed_sources: [billing]
        retention_days: 45
        fields:
          query_hmac: { type: bytes(32), pii: false, required: true }
