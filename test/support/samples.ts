export const track = (userId, event, properties) => ({ type: 'track', userId, event, properties })

/** Messages in Segment's format. Each value is one that a search of a draft can find. */
export const SAMPLES = [
  track('cust-77', 'Order Completed', {
    orderId: 'Z50314',
    total: 27,
    quantity: 2,
    paid_at: '2026-01-31T09:00:00Z',
    gift: false,
    shop: { name: 'Quokka Books' },
    products: [{ sku: 'QB-1', price: 19.5, tags: ['qpaper'] }, { sku: 'QB-2' }],
    codes: ['QSALE', null],
    'utm.source': 'qletter',
    contact: 'zelda@quill.example',
    winner: 'Yorick Zimmer',
    shipping_address: { line1: '12 Quince Road' },
    sold_by: 'cust-88',
    mixed: 1,
    empty: null,
  }),
  track('cust-88', 'Order Completed', { orderId: 'Z50315', total: 3, mixed: 'qone', subject_id: 'qmaths' }),
  {
    type: 'identify',
    userId: 'cust-77',
    traits: {
      firstName: 'Zelda',
      name: 'Zelda Quill',
      email: 'zelda@quill.example',
      plan: 'qpro',
      has_phone: true,
      message_count: 2,
    },
    context: { consent: { categoryPreferences: { Analytics: true, Advertising: false } } },
  },
  {
    type: 'page',
    anonymousId: 'qanon',
    name: 'Zelda’s wishes',
    properties: { url: 'https://q.example/?u=7' },
  },
  { type: 'group', userId: 'cust-77', groupId: 'qgroup', traits: { seats: 5 } },
  { type: 'alias', userId: 'cust-77', previousId: 'qanon' },
  track('cust-88', 'shop.refund', {}),
  track('cust-88', 'Заказ', { größe: 1, 数: 2 }),
]

export const ndjson = (messages) => messages.map((each) => `${JSON.stringify(each)}\n`).join('')
