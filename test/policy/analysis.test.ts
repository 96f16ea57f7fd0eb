import { describe, expect, it } from 'vitest'
import { withZ3 } from '../../central/authoring/z3.ts'
import { analyseBundle } from '../../contracts/analysis.ts'
import { action, bundle, FIELDS, field, SURVEY } from '../contracts/bundles.ts'

const fields = {
  ...FIELDS,
  items: field('u8', { required: true }),
  country: field('country_code'),
  wide: field('u64', { max: '9007199254740993' }),
}

function findings(parts, steps?) {
  return withZ3((solver) => analyseBundle(bundle({ fields, ...parts }), solver), steps)
}
const codes = async (parts) => (await findings(parts)).map(({ code, rules }) => `${code} ${rules.join(' ')}`)
const numbered = (...rules) => rules.map((rule, index) => ({ id: `R${index + 1}`, ...rule }))

const credit = (more) =>
  action({
    target: 'billing',
    side_effect: 'billing_state_change',
    idempotency_key: '{decision_id}',
    parameters: { cents: { type: 'u32', required: true, max: 1000 } },
    ...more,
  })
const paying = (cents, more) => ({ propose: 'credit', params: { cents }, max_event_age: '1h', ...more })
const waits = (window, ...ids) => ({
  forbidden_when: { any: ids.map((id) => `rate_limit_hit("${id}", subject, ${window})`) },
})

describe('a condition', () => {
  it('may find a required field unknown once it is narrowed', async () => {
    const rules = [{ applies_when: 'coalesce(event.items, 256) == 256' }]
    const migration = { steps: [{ narrow_field: { event: 'shop.order', field: 'items' } }] }
    expect(await codes({ rules })).toEqual(['dead_rule R1'])
    expect(await codes({ rules, texts: { 'm.json': JSON.stringify({ migration }) } })).toEqual([])
  })

  it.each([
    'event.total > 5 and event.total < 6',
    'event.items > 255',
    'event.big > 9223372036854775807',
    'event.plan != "free" and event.plan != "pro"',
    'event.country == "Germany"',
    'event.ratio * 2 > 3 and event.ratio < 1',
    'event.total / 0 > 1 or not (event.total / 0 > 1)',
    'event.big % 3 == 2 and event.big < 0',
    'subject.features.orders == 0',
    'subject.features.orders > 1 and not consent.usage',
    'days_since(event.at) > 7 and event.at > now() - 3d',
    'event.took > 1s and event.took < 2s',
    'contains(event.tags, "sale") and length(event.tags) == 0',
    'event.coupon == "spring" and contains(event.coupon, "x")',
    'rate_limit_hit("R1", subject, 1d) and not rate_limit_hit("R1", subject, 7d)',
  ])('is dead: %s', async (applies_when) => {
    expect(await codes({ rules: [{ applies_when }] })).toEqual(['dead_rule R1'])
  })

  it.each([
    'event.ratio > 5 and event.ratio < 6',
    'event.wide > 9007199254740992',
    'event.big + 1 > 9223372036854775807',
    'event.ratio == 0.1',
    'event.big % 3 == -2',
    'coalesce(event.total, -1) < 0',
    'event.country != "DE"',
    'contains(event.tags, "sale") and length(event.tags) == 3',
    'event.coupon == "\\") (assert false) (\\"" or event.coupon == "|"',
    'event.total / event.items > 7',
  ])('is live: %s', async (applies_when) => {
    expect(await codes({ rules: [{ applies_when }] })).toEqual([])
  })

  it.each([
    'event.ratio == 0.1 and event.ratio + 0.2 == 0.30000000000000004',
    'event.ratio == 0.5 and event.ratio + 9007199254740992 == 9007199254740992',
  ])('is not called dead when only rounding makes it true: %s', async (applies_when) => {
    expect(await codes({ rules: [{ applies_when }] })).toEqual([])
  })

  it('is neither dead nor fine when it has a solution in the reals alone', async () => {
    const applies_when = 'event.ratio > 1 and event.ratio < 1.0000000000000002'
    expect(await codes({ rules: [{ applies_when }] })).toEqual(['unconfirmed R1'])
  })

  it('is left alone when it is switched off on purpose', async () => {
    expect(await codes({ rules: [{ applies_when: { never: true } }] })).toEqual([])
  })

  it('is analysed in an edge rule too', async () => {
    const edge = { runtime: 'edge', on_event: undefined, propose: 'refuse_batch', params: { reason: 'full' } }
    expect(await codes({ rules: [{ ...edge, applies_when: 'node.queue_fill > 80' }] })).toEqual([
      'dead_rule R1',
    ])
  })

  it('is unknown when the solver gives up', async () => {
    expect(await findings({ rules: [{ applies_when: 'event.total * event.big == 391' }] }, 1)).toMatchObject([
      { severity: 'unknown', code: 'solver_gave_up' },
    ])
  })
})

describe('a rule that contradicts itself', () => {
  it('is shown with values for which it both applies and is forbidden', async () => {
    const rules = [{ applies_when: 'event.total == 700', forbidden_when: 'event.total > 500' }]
    expect(await findings({ rules })).toMatchObject([
      { code: 'contradiction', file: 'rule0.yaml', line: 10, column: 3, example: { 'event.total': 700 } },
    ])
  })

  it.each([
    ['consent_conflict', { applies_when: 'not consent.offers' }],
    [
      'params_never_fit',
      paying({ expr: 'min(event.items - 10, 1000)' }, { applies_when: 'event.items < 10' }),
    ],
    ['over_budget', paying(600)],
  ])('through its action is reported as %s', async (code, rule) => {
    const budget = { parameter: 'cents', per_subject: 500, window: '1d' }
    const actions = { banner: action({ requires_consent: 'offers' }), credit: credit({ budget }) }
    expect(await codes({ actions, rules: [rule] })).toEqual([`${code} R1`])
  })
})

describe('shadowing', () => {
  const wide = { priority: 2, applies_when: 'event.total > 10' }
  const narrow = { applies_when: 'event.total > 20' }

  it('names the rivals that it takes, and no others', async () => {
    const conditions = ['event.gift', 'event.items < 9', 'event.items >= 9', 'event.total == 4']
    const [finding] = await findings({
      rules: numbered(...conditions.map((applies_when) => ({ applies_when }))),
    })
    expect(finding).toMatchObject({
      code: 'shadowed',
      rules: ['R4', 'R2', 'R3'],
      example: { 'event.total': 4 },
    })
  })

  it('is not said of a rule that a model may rank first, but a score keeps to its range', async () => {
    const shared = { consent_required: 'offers' }
    const activity = [{ event: 'shop.order' }]
    const option = { uplift: 'ml.churn', value: 1 }
    const models = [
      {
        ...shared,
        name: 'churn',
        kind: 'churn',
        inputs: ['subject.features.orders'],
        activity,
        horizon: '7d',
      },
      { ...shared, name: 'best', kind: 'ranking', rules: { R1: option, R2: option } },
    ]
    const texts = Object.fromEntries(models.map((model) => [`${model.name}.json`, JSON.stringify({ model })]))
    const rules = numbered({}, { applies_when: 'ml.churn > 0.5' }, { applies_when: 'ml.churn > 50' })
    expect(await codes({ rules, texts })).toEqual(['dead_rule R3'])
  })

  it('goes by priority before id', async () => {
    expect(await codes({ rules: numbered(narrow, wide) })).toEqual(['shadowed R1 R2'])
  })

  it.each([
    ['is in another group', [wide, { ...narrow, group: 'other' }]],
    ['takes later events', [wide, { ...narrow, max_event_age: '2h' }]],
    ["fires during its rival's cooldown", [{ ...wide, ...waits('1d', 'R1') }, narrow]],
    ["fires when its rival's value is unknown", [wide, { applies_when: 'event.total <= 10' }, {}]],
    [
      "fires when its rival's parameter is unknown",
      [{ params: { banner_id: { expr: 'event.coupon' } } }, {}],
    ],
    ['suits an archetype better', [{}, { patterns: ['dare'] }]],
  ])('spares a rule that %s', async (_, rules) => {
    const patterns = [{ id: 'dare', archetype_affinity: 'fighter' }]
    expect(await codes({ ...SURVEY, patterns, rules: numbered(...rules) })).toEqual([])
  })
})

describe('a cap of two a week', () => {
  const capped = (rules, more) => ({
    actions: { banner: action({ rate_limit: { per_subject: { count: 2, window: '7d' } }, ...more }) },
    rules: numbered(...rules.map((rule, index) => ({ group: `g${index}`, ...rule }))),
  })

  it('is passed by rules that each keep to it, as a timeline shows', async () => {
    const [{ timeline, ...finding }] = await findings(capped([waits('7d', 'R1'), waits('4d', 'R2')]))
    expect(finding).toMatchObject({ severity: 'warning', code: 'cap_overflow', file: 'action.yaml' })
    expect(timeline.map(({ rule, given }) => `${rule} ${given.now.slice(0, 10)}`)).toEqual([
      'R1 2026-01-01',
      'R2 2026-01-01',
      'R2 2026-01-05',
    ])
  })

  it.each([
    ['their own cooldowns', [waits('7d', 'R1'), waits('30d', 'R2')]],
    ['a cooldown that they share', Array(3).fill(waits('4d', 'R1', 'R2', 'R3'))],
    [
      'firing at one count each',
      [2, 5].map((count) => ({ applies_when: `subject.features.orders == ${count}` })),
    ],
    ['a key that never changes', [{}, {}], { idempotency_key: '{subject_id}:{banner_id}' }],
  ])('is kept by %s', async (_, rules, more) => {
    expect(await codes(capped(rules, more))).toEqual([])
  })

  it('is not kept by a key that changes daily', async () => {
    const [{ timeline }] = await findings(capped([{}], { idempotency_key: '{subject_id}:{now_day}' }))
    expect(timeline.map(({ given }) => given.now.slice(8, 13))).toEqual(['01T12', '02T00', '03T00'])
  })

  it('for each template is passed only by the rules that share one', async () => {
    const rules = ['a', 'b', 'a'].map((template_id, index) => ({
      params: { template_id },
      ...waits('4d', `R${index + 1}`),
    }))
    const rate_limit = { per_template: { count: 2, window: '7d' } }
    const parameters = { template_id: { type: 'string', required: true } }
    expect(await codes(capped(rules, { rate_limit, parameters }))).toEqual(['cap_overflow R1 R3'])
  })
})

it.each([
  [200, []],
  [201, [{ code: 'budget_overflow', timeline: [{ rule: 'R1' }, { given: { 'event.items': 201 } }] }]],
])('a budget of 500 is held against 300 and a computed amount of up to %i', async (most, expected) => {
  const actions = { credit: credit({ budget: { parameter: 'cents', per_subject: 500, window: '30d' } }) }
  const computed = { group: 'other', applies_when: `event.items <= ${most}`, ...waits('30d', 'R2') }
  const rules = numbered(paying(300, waits('30d', 'R1')), paying({ expr: 'event.items' }, computed))
  expect(await findings({ actions, rules })).toMatchObject(expected)
})
