import { describe, expect, it } from 'vitest'
import { decide } from '../../policy/decide.ts'
import { edgeSnapshot } from '../../policy/edge.ts'
import { explain } from '../../policy/explain.ts'
import { snapshot } from '../policy/snapshots.ts'
import { action, bundle, mistakes, SURVEY } from './bundles.ts'

const actions = {
  credit: action({
    target: 'billing',
    side_effect: 'billing_state_change',
    idempotency_key: '{subject_id}',
    parameters: { amount: { type: 'i32', min: -50, max: 500, required: true } },
  }),
  mail: action({
    side_effect: 'outbound_message',
    parameters: {
      template_id: { type: 'string', required: true },
      tone: { type: 'enum[free, calm]' },
      at: { type: 'timestamp' },
      n: { type: 'u8' },
    },
  }),
}
const credit = (expr, more) => ({
  propose: 'credit',
  max_event_age: '1h',
  params: { amount: { expr } },
  ...more,
})
const mail = (params) => ({ propose: 'mail', params: { template_id: 't', ...params } })
const edge = (more) => ({
  runtime: 'edge',
  on_event: undefined,
  propose: 'refuse_batch',
  params: { reason: 'full' },
  ...more,
})
const daily = (more, rest) => ({
  on_event: undefined,
  on_schedule: { cron: '0 9 * * *', cohort: 'all', ...more },
  ...rest,
})
const variant = (id, archetype_affinity, params) => ({ id, archetype_affinity, params })
const parts = (rules) => ({
  ...SURVEY,
  actions,
  rules,
  cohorts: { all: { definition: true } },
  patterns: [
    { id: 'bold', archetype_affinity: ['fighter'] },
    { id: 'mailed', applies_to: ['mail'] },
  ],
})
const verdictOf = (rules, state) => decide(bundle(parts(rules)).rules, snapshot(state))

describe('a computed parameter', () => {
  it('is worked out from the snapshot, and left out if optional and unknown', () => {
    const rules = [
      credit('min(floor(event.total / 10), 500)'),
      { id: 'R2', ...mail({ at: { expr: 'now() + 1d' }, n: { expr: 'event.big' } }) },
    ]
    expect(verdictOf(rules, { fields: { total: 1239 } }).proposals.map(({ params }) => params)).toEqual([
      { amount: 123 },
      { template_id: 't', at: '2026-02-01T00:00:00Z' },
    ])
  })

  it.each([
    ['out of range', mail({ n: { expr: 'event.total' } }), { total: 256 }],
    ['required and unknown', mail({ template_id: { expr: 'event.coupon' } }), {}],
  ])('that is %s sets its rule aside', (_, rule, fields) => {
    const { proposals, unfit } = verdictOf([rule], { fields })
    expect([proposals, unfit.map(({ id }) => id)]).toEqual([[], ['R1']])
  })
})

describe('an archetype', () => {
  const as = (archetype) => ({ subject: { archetype } })

  it('picks a variant, and everyone else gets the fallback (invariant: archetype needs consent)', () => {
    const template_variants = [
      variant('plain', 'any'),
      variant('z', 'fighter'),
      variant('loud', ['fighter'], { n: 3 }),
    ]
    const chosen = (archetype) =>
      verdictOf([{ propose: 'mail', params: {}, template_variants }], as(archetype)).proposals[0]
    expect(chosen('fighter')).toMatchObject({ variant: 'loud', params: { template_id: 'loud', n: 3 } })
    for (const other of ['observer', null]) expect(chosen(other).params).toEqual({ template_id: 'plain' })
  })

  it('breaks a tie between rules, and never outranks a priority', () => {
    const ranking = (archetype, priority) => {
      const [{ rule, also_matched }] = verdictOf(
        [
          { id: 'A', priority },
          { id: 'B', patterns: ['bold'] },
        ],
        as(archetype),
      ).proposals
      return [rule, ...also_matched].map(({ id }) => id).join('')
    }
    expect([ranking('fighter', 0), ranking('observer', 0), ranking(null, 0), ranking('fighter', 1)]).toEqual([
      'BA',
      'AB',
      'AB',
      'AB',
    ])
  })
})

it('each runtime gets only its own rules, and an edge decides on what it measured', () => {
  const params = { bytes_per_minute: { expr: 'floor(6_000_000 / max(node.senders, 1))' } }
  const { rules, edgeRules, clientRules } = bundle(
    parts([
      { id: 'C', runtime: 'client' },
      edge({ id: 'E', applies_when: 'peer.queue_share > 0.5', propose: 'cap_traffic', params }),
      {},
    ]),
  )
  expect([rules, edgeRules, clientRules].map(({ all }) => all.map(({ id }) => id))).toEqual([
    ['R1'],
    ['E'],
    ['C'],
  ])
  const offered = (queue_share) =>
    decide(edgeRules, edgeSnapshot(0, { peer: { queue_share }, node: { senders: 3 }, batch: {} })).proposals
  expect(offered(0.9)).toMatchObject([
    { rule: { action: 'cap_traffic' }, params: { bytes_per_minute: 2_000_000 } },
  ])
  expect(offered(0.1)).toEqual([])
})

it('a schedule is due by the wall clock of its zone', () => {
  const [{ latest }] = bundle(parts([daily({ timezone: 'Europe/Berlin' })])).schedules.values()
  const due = (time) => new Date(latest(Date.parse(time))).toISOString()
  expect(due('2026-03-29T06:59:59.999Z')).toBe('2026-03-28T08:00:00.000Z')
  expect(due('2026-03-29T07:00:00Z')).toBe('2026-03-29T07:00:00.000Z')
})

it('a rule explains each clause, also when it does not match', () => {
  const [rule] = bundle({ rules: [{ applies_when: { all: ['event.total > 5', 'event.gift'] } }] }).rules.all
  expect(explain(rule, snapshot({ fields: { total: 9 } }))).toEqual({
    matches: false,
    applies_when: {
      value: null,
      junction: 'all',
      parts: [
        { source: 'event.total > 5', value: true, inputs: { 'event.total': 9 } },
        { source: 'event.gift', value: null, inputs: { 'event.gift': null } },
      ],
    },
    forbidden_when: { source: 'false', value: false, inputs: {} },
  })
})

describe('the compiler', () => {
  const fallback = variant('plain', 'any')
  it.each([
    ['an uncapped amount', [credit('event.total')], /^uncapped_amount.*min\(\.\.\., 500\)/],
    ['a cap that is too high', [credit('min(event.total, 250) * 2 + 1')], /^uncapped_amount/],
    ['an amount without a floor', [credit('min(event.big, 500)')], /^uncapped_amount.*max\(\.\.\., -50\)/],
    ['a fraction for an integer', [credit('min(event.total / 10, 500)')], /floor\(\) or round\(\)/],
    ['a parameter of another type', [mail({ n: { expr: 'event.coupon' } })], /expected a number/],
    ['a parameter outside its enum', [mail({ tone: { expr: 'event.plan' } })], /can be "pro"/],
    ['a parameter that never fits', [mail({ n: { expr: 'event.total + 300' } })], /never an integer/],
    ['a reference sent as text', [mail({ template_id: 'event.coupon' })], /write \{ expr/],
    ['pii in a parameter', [mail({ template_id: { expr: 'event.note' } })], /^reads_pii/],
    [
      'the archetype in a parameter',
      [mail({ template_id: { expr: 'subject.archetype' } })],
      /^archetype_condition/,
    ],
    [
      'the archetype in forbidden_when',
      [{ forbidden_when: 'subject.archetype == "fighter"' }],
      /^archetype_condition/,
    ],
    [
      "the archetype's own field",
      [{ on_event: { type: 'shop.survey' }, applies_when: 'event.answer == "fighter"' }],
      /^archetype_condition/,
    ],
    ['variants of money', [credit('5', { template_variants: [fallback] })], /^archetype_money/],
    ['money ranked by a pattern', [credit('5', { patterns: ['bold'] })], /^archetype_money/],
    [
      'a ranked rival of money',
      [credit('5'), { id: 'R2', group: 'credit', patterns: ['bold'] }],
      /^archetype_money/,
    ],
    ['variants without a fallback', [{ template_variants: [variant('a', 'fighter')] }], /^missing_fallback/],
    ['a variant twice', [{ template_variants: [fallback, fallback] }], /^duplicate/],
    [
      'a computed variant',
      [{ template_variants: [variant('a', 'any', { banner_id: { expr: 'event.coupon' } })] }],
      /written out/,
    ],
    [
      'an unknown archetype',
      [{ template_variants: [fallback, variant('a', 'figter')] }],
      /did you mean "fighter"/,
    ],
    ['an unknown pattern', [{ patterns: ['bolt'] }], /did you mean "bold"/],
    ["another action's pattern", [{ patterns: ['mailed'] }], /^pattern_mismatch/],
    [
      'a subject on an edge',
      [edge({ applies_when: 'subject.features.orders > 1' })],
      /^wrong_scope.*edge rule/,
    ],
    ['a banner on an edge', [edge({ propose: 'banner' })], /^wrong_runtime/],
    ['an event on an edge', [edge({ on_event: { type: 'shop.order' } })], /^wrong_runtime/],
    ['a misspelt measure', [edge({ applies_when: 'batch.byte > 1' })], /did you mean "bytes"/],
    ["an edge's action on central", [{ propose: 'cap_traffic' }], /^wrong_runtime/],
    ['money on a client', [credit('5', { runtime: 'client' })], /^wrong_runtime/],
    ['mail on a client', [{ runtime: 'client', ...mail() }], /^wrong_runtime/],
    ['a model on a client', [{ runtime: 'client', applies_when: 'ml.churn > 0' }], /^wrong_scope/],
    ['a schedule on a client', [daily({}, { runtime: 'client' })], /^wrong_runtime/],
    ['an event in a scheduled rule', [daily({}, { applies_when: 'event.gift' })], /^wrong_scope/],
    ['two triggers', [daily({}, { on_event: { type: 'shop.order' } })], /not both/],
    ['no trigger', [{ on_event: undefined }], /"on_event" is missing/],
    ['a day that never comes', [daily({ cron: '0 0 30 2 *' })], /no such day/],
    ['an hour that does not exist', [daily({ cron: '0 25 * * *' })], /^invalid_value: cron/],
    ['an unknown zone', [daily({ timezone: 'Mars/Olympus' })], /unknown time zone/],
    ['an unknown cohort', [daily({ cohort: 'al' })], /did you mean "all"/],
  ])('refuses %s (invariants: archetype is no condition, sets no price)', (_, rules, message) => {
    expect(mistakes(parts(rules))).toEqual([expect.stringMatching(message)])
  })
})
