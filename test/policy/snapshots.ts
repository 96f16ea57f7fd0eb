export const NOW = Date.UTC(2026, 0, 31)

export const snapshot = ({ fields = {}, type = 'shop.order', age = 0, ...more } = {}) => ({
  now: NOW,
  event: { type, emitted_at: NOW - age, fields },
  features: {},
  consent: {},
  issued: {},
  ...more,
})
