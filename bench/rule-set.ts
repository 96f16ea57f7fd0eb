import { stringify } from 'yaml'
import type { Json } from '../protocols/canonical.ts'

const EVENTS = ['viewed', 'searched', 'carted', 'ordered', 'returned', 'reviewed', 'subscribed', 'renewed']
const PLANS = ['free', 'plus', 'pro', 'team']
const COUNTRIES = ['DE', 'FR', 'ES', 'IT', 'PL', 'NL', 'SE', 'US']
const GROUPS = ['banner', 'badge', 'inbox']
const RULE_COUNT = 200

export interface Comparison {
  from: 'event' | 'features' | 'consent'
  name: string
  operator: '==' | '!=' | '<' | '>='
  value: number | string | boolean
}

/** A rule as data, so that it can be written in Pulse's language and in the baseline's. */
export interface BenchRule {
  id: string
  event: string
  priority: number
  group: string
  /** Every list must hold, each by any one of its comparisons. */
  applies: Comparison[][]
  forbidden: Comparison
  cooldownDays: number | undefined
}

/** Seeded numbers in [0, 1), from a 32-bit linear congruential generator. */
export function randomFrom(seed: number): () => number {
  let state = seed
  return () => {
    state = (Math.imul(state, 1_664_525) + 1_013_904_223) >>> 0
    return state / 2 ** 32
  }
}

function choicesFrom(seed: number) {
  const random = randomFrom(seed)
  const between = (least: number, most: number): number => least + Math.floor(random() * (most - least + 1))
  return { between, pick: <T>(items: readonly T[]): T => items[between(0, items.length - 1)] as T }
}

export function benchRules(): BenchRule[] {
  const { between, pick } = choicesFrom(1)
  const on =
    (from: Comparison['from']) =>
    (name: string, operator: Comparison['operator'], value: Comparison['value']): Comparison => ({
      from,
      name,
      operator,
      value,
    })
  const [field, feature, consent] = [on('event'), on('features'), on('consent')]
  const country = (): Comparison => field('country', '==', pick(COUNTRIES))
  const plan = (): Comparison => field('plan', '==', pick(PLANS))
  const shapes: (() => Comparison[][])[] = [
    () => [[feature('activity@v1', '==', between(2, 30))], [plan()], [field('items', '>=', between(4, 8))]],
    () => [
      [field('amount_cents', '>=', between(170, 198) * 100)],
      [country()],
      [field('plan', '!=', 'free')],
    ],
    () => [[plan()], [country(), country()], [feature('spend_30d@v1', '>=', between(30, 70) * 1000)]],
    () => [[feature('orders@v1', '>=', between(2, 5))], [field('amount_cents', '<', between(3, 15) * 100)]],
    () => [
      [country()],
      [feature('returns_7d@v1', '>=', between(2, 4))],
      [field('items', '==', between(1, 10))],
    ],
  ]
  return Array.from({ length: RULE_COUNT }, (_, index) => ({
    id: `R${String(index + 1).padStart(4, '0')}`,
    event: `shop.${EVENTS[index % EVENTS.length]}`,
    priority: between(1, 10),
    group: pick(GROUPS),
    applies: pick(shapes)(),
    forbidden: consent('personalization', '==', false),
    cooldownDays: pick([undefined, 7, 30]),
  }))
}

function expressionOf({ from, name, operator, value }: Comparison): string {
  return `${from === 'features' ? 'subject.features' : from}.${name} ${operator} ${JSON.stringify(value)}`
}

function ruleDocument({ id, event, priority, group, applies, forbidden, cooldownDays }: BenchRule): object {
  const cooldown = cooldownDays ? [`rate_limit_hit("${id}", subject, ${cooldownDays}d)`] : []
  return {
    rule: {
      id,
      priority,
      group,
      on_event: { type: event },
      applies_when: { all: applies.map((choices) => choices.map(expressionOf).join(' or ')) },
      forbidden_when: { any: [expressionOf(forbidden), ...cooldown] },
      // biome-ignore lint/suspicious/noThenProperty: the format's own key; its value is no function
      then: { propose_action: 'show_ui_banner', params: { banner_id: `offer_${id}` } },
    },
  }
}

function metric(events: readonly string[], window?: string, field?: string): object {
  return {
    type: field ? 'money_per_subject' : 'count_per_subject',
    sources: events.map((event) => ({ event: `shop.${event}`, field })),
    aggregation: field ? 'sum()' : 'count()',
    window,
    consent_required: 'analytics.usage',
  }
}

export function benchBundleFiles({ hasNewMetric = false } = {}): Map<string, string> {
  const purpose = { legal_basis: 'consent', default_granted: false }
  const required = (type: string): object => ({ type, pii: false, required: true })
  const event = {
    purpose: 'analytics.usage',
    allowed_sources: ['client', 'billing'],
    retention_days: 90,
    fields: {
      amount_cents: required('u32'),
      items: required('u16'),
      plan: required(`enum[${PLANS.join(', ')}]`),
      country: required('country_code'),
    },
  }
  const contracts = {
    purposes: { purposes: { 'analytics.usage': purpose, personalization: purpose } },
    telemetry: { categories: { shop: { events: Object.fromEntries(EVENTS.map((name) => [name, event])) } } },
    semantic: {
      ...(hasNewMetric && { version: '1.1.0' }),
      metrics: {
        ...(hasNewMetric && { spend: metric(EVENTS, undefined, 'amount_cents') }),
        activity: metric(EVENTS),
        orders: metric(['ordered']),
        returns_7d: metric(['returned'], 'rolling_7d'),
        spend_30d: metric(['ordered', 'subscribed', 'renewed'], 'rolling_30d', 'amount_cents'),
      },
    },
    action: {
      actions: {
        show_ui_banner: {
          target: 'app',
          parameters: { banner_id: { type: 'string', required: true } },
          side_effect: 'ui_state',
          idempotency_key: '{subject_id}:{banner_id}:{now_day}',
          rate_limit: { per_subject: { count: 10, window: '24h' } },
          requires_consent: 'personalization',
          audit_class: 'ui_personalization',
        },
      },
    },
  }
  const documents: [string, object][] = [
    ...Object.entries(contracts).map(([contract, body]): [string, object] => [
      contract,
      { contract, version: '1.0.0', ...body },
    ]),
    ...benchRules().map((rule): [string, object] => [`rules/${rule.id}`, ruleDocument(rule)]),
  ]
  return new Map(
    documents.map(([name, value]) => [`${name}.yaml`, stringify(value, { aliasDuplicateObjects: false })]),
  )
}

/** At ten events a subject, with all consent given, about one in ten leads to a decision. */
export function benchEvents(
  count: number,
  seed: number,
): { event_type: string; fields: Record<string, Json> }[] {
  const { between, pick } = choicesFrom(seed)
  return Array.from({ length: count }, () => ({
    event_type: `shop.${pick(EVENTS)}`,
    fields: {
      amount_cents: between(100, 20_000),
      country: pick(COUNTRIES),
      items: between(1, 10),
      plan: pick(PLANS),
    },
  }))
}
