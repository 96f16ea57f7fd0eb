import { parse, stringify } from 'yaml'
import { benchBundleFiles } from './rule-set.ts'

export const EXPERIMENT = 'offer'
export const EXPERIMENT_DAYS = 7

const ORDERS = { event: 'shop.ordered' }
const AMOUNTS = { ...ORDERS, field: 'amount_cents' }

function metric(type: string, aggregation: string, source: object, window?: string): object {
  return { type, aggregation, sources: [source], window, consent_required: 'analytics.usage' }
}

/** The benchmarks' bundle, with something for each kind of question to be about. */
export function insightBundleFiles(): Map<string, string> {
  const files = benchBundleFiles()
  const semantic = parse(files.get('semantic.yaml') as string)
  semantic.dimensions = {
    first_country: {
      type: 'country_code',
      keep: 'first',
      sources: [{ event: 'shop.viewed', field: 'country' }],
    },
  }
  Object.assign(semantic.metrics, {
    all_orders: metric('count_global', 'count()', ORDERS),
    buyers_30d: metric('count_global', 'distinct()', ORDERS, 'rolling_30d'),
    revenue_30d: metric('money_global', 'sum()', AMOUNTS, 'rolling_30d'),
    paying_orders_30d: metric(
      'count_global',
      'count()',
      { ...ORDERS, filter: 'plan != "free"' },
      'rolling_30d',
    ),
  })
  const cohort = (...all: string[]): object => ({ definition: { all } })
  semantic.cohorts = {
    regulars: cohort('subject.features.orders >= 5'),
    big_spenders: cohort('subject.features.spend_30d >= 30000'),
    german_buyers: cohort('subject.first_country == "DE"', 'subject.features.orders > 0'),
  }
  const purposes = parse(files.get('purposes.yaml') as string)
  purposes.purposes.experiments = { legal_basis: 'legitimate_interest', default_granted: true }
  const experiment = {
    id: EXPERIMENT,
    hypothesis: 'An offer brings another order',
    starts_at: '2020-01-01',
    ends_at: '2100-01-01',
    variants: [{ id: 'control' }, { id: 'offer', bound_rule: 'R0001' }],
    metrics: {
      primary: { metric: 'orders', as: 'rate' },
      secondary: ['spend_30d'],
      guardrails: ['returns_7d'],
      window: `${EXPERIMENT_DAYS}d`,
    },
  }
  for (const [name, value] of Object.entries({ semantic, purposes, experiment: { experiment } }))
    files.set(`${name}.yaml`, stringify(value, { aliasDuplicateObjects: false }))
  return files
}
