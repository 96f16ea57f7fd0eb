import { stringify } from 'yaml'
import { compileBundle } from '../../contracts/compile.ts'

const purpose = (overrides) => ({
  description: 'A purpose',
  legal_basis: 'consent',
  default_granted: false,
  required_for_product: false,
  data_categories: ['usage_metrics'],
  ...overrides,
})

export const metric = (overrides) => ({
  type: 'count_per_subject',
  sources: [{ event: 'shop.order' }],
  aggregation: 'count()',
  consent_required: 'analytics',
  version: 1,
  ...overrides,
})

export const rule = (id, condition, overrides = {}) => ({
  id,
  name: `Rule ${id}`,
  priority: 1,
  on_event: { type: 'shop.order' },
  applies_when: { all: [condition] },
  // biome-ignore lint/suspicious/noThenProperty: the rule format calls it that
  then: { propose_action: 'banner', params: { banner_id: id } },
  ...overrides,
})

/** A small shop. `edit` may change its documents before they are compiled. */
export function shopFiles(edit = () => {}) {
  const event = (name) => ({ purpose: name, allowed_sources: ['billing'], retention_days: 90 })
  const cents = () => ({ type: 'u32', pii: false, required: true })
  const shop = {
    purposes: {
      analytics: purpose(),
      offers: purpose(),
      ops: purpose({ legal_basis: 'legitimate_interest', default_granted: true }),
    },
    events: {
      order: {
        ...event('analytics'),
        fields: { cents: cents(), note: { type: 'string', pii: true, required: false } },
      },
      refund: { ...event('analytics'), fields: { cents: cents() } },
      crash: { ...event('ops'), fields: {} },
      tap: { ...event('analytics'), allowed_sources: ['client'], fields: {} },
    },
    metrics: {
      orders: metric(),
      spend: metric({
        type: 'money_per_subject',
        window: 'rolling_30d',
        sources: [{ event: 'shop.order', field: 'cents' }],
        aggregation: 'sum()',
      }),
    },
    actions: {
      banner: {
        target: 'app',
        parameters: {
          subject_id: { type: 'subject', required: true },
          banner_id: { type: 'string', required: true },
        },
        side_effect: 'ui_state',
        requires_consent: 'offers',
        audit_class: 'ui_personalization',
      },
    },
    rules: [rule('R1', 'subject.features.orders@v1 == 2')],
  }
  edit(shop)
  const version = '1.0.0'
  const documents = {
    purposes: { contract: 'purposes', version, purposes: shop.purposes },
    telemetry: { contract: 'telemetry', version, categories: { shop: { events: shop.events } } },
    semantic: {
      contract: 'semantic',
      version,
      metrics: shop.metrics,
      dimensions: shop.dimensions,
      cohorts: shop.cohorts,
    },
    actions: { contract: 'action', version, actions: shop.actions },
    ...Object.fromEntries(shop.rules.map((each) => [each.id, { rule: each }])),
    ...(shop.steps && { migration: { migration: { steps: shop.steps } } }),
  }
  return Object.fromEntries(
    Object.entries(documents).map(([name, value]) => [
      `${name}.yaml`,
      stringify(value, { aliasDuplicateObjects: false }),
    ]),
  )
}

export const shopBundle = (edit) => compileBundle(new Map(Object.entries(shopFiles(edit))))

/** An edit that renames the order's `cents`, with or without aliases. */
export const renaming = (name, aliases) => (shop) => {
  const { cents, ...others } = shop.events.order.fields
  shop.events.order.fields = { ...others, [name]: { ...cents, aliases } }
  for (const { sources = [] } of Object.values(shop.metrics)) {
    for (const source of sources.filter(({ event }) => event === 'shop.order')) {
      source.field &&= source.field.replace('cents', name)
      source.filter &&= source.filter.replace('cents', name)
    }
  }
}

/** An edit that makes several in turn. */
export const edits =
  (...all) =>
  (shop) => {
    for (const edit of all) edit(shop)
  }

export const grant = (identity, extra) => ({ identity, consent: { analytics: true, offers: true }, ...extra })

export const order = (identity, event_id, cents = 100, extra = {}) => ({
  identity,
  event_type: 'shop.order',
  event_id,
  fields: { cents },
  ...extra,
})
