import { describe, expect, it } from 'vitest'
import { action } from '../contracts/bundles.ts'
import { codes, credit, findings, numbered, paying, waits } from './analysed.ts'

const hit = (id, window) => `rate_limit_hit("${id}", subject, ${window})`
const stepsOf = ({ timeline }) =>
  timeline?.map(({ rule, times, given }) => `${rule} x${times} ${given.now.slice(8, 16)}`).join(', ')

describe('a cap of two a week', () => {
  const capped = (rules, more) => ({
    actions: { banner: action({ rate_limit: { per_subject: { count: 2, window: '7d' } }, ...more }) },
    rules: numbered(...rules.map((rule, index) => ({ group: `g${index}`, ...rule }))),
  })

  it('is passed by rules that each keep to it, as a timeline shows', async () => {
    const [{ timeline, ...finding }] = await findings(capped([waits('7d', 'R1'), waits('4d', 'R2')]))
    expect(finding).toMatchObject({ severity: 'warning', code: 'cap_overflow', file: 'action.yaml' })
    expect(finding.message).toBe(
      "R1, R2 can ask for more than banner's cap of 2 in 7d, and central will suppress the excess; " +
        'to choose what is dropped, add rate_limit_hit to forbidden_when',
    )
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
    [
      'the longest of its cooldowns',
      [{ forbidden_when: { any: ['4d', '1d'].map((window) => hit('R1', window)) } }],
    ],
    ['a key that never changes', [{}, {}], { idempotency_key: '{subject_id}:{banner_id}' }],
  ])('is kept by %s', async (_, rules, more) => {
    expect(await codes(capped(rules, more))).toEqual([])
  })

  it('is not kept by a key that changes daily', async () => {
    const [{ timeline }] = await findings(capped([{}], { idempotency_key: '{subject_id}:{now_day}' }))
    expect(timeline.map(({ given }) => given.now.slice(8, 13))).toEqual(['01T12', '02T00', '03T00'])
  })

  it.each([
    ['nothing holds it back', [{}], {}, 'R1 x3 01T12:00'],
    ['its key is new each time', [{}], { idempotency_key: '{decision_id}' }, 'R1 x3 01T12:00'],
    [
      'its key changes hourly',
      [{}],
      { idempotency_key: '{subject_id}:{now_hour}' },
      'R1 x1 01T12:00, R1 x1 01T13:00, R1 x1 01T14:00',
    ],
    ['it fires at two counts', [{ applies_when: 'subject.features.orders < 3' }], {}, 'R1 x3 01T12:00'],
    ['it fires at one value of a field', [{ applies_when: 'event.total == 3' }], {}, 'R1 x3 01T12:00'],
    ['only one of two waits for the other', [waits('4d', 'R1'), waits('4d', 'R1', 'R2')], {}, undefined],
    [
      'two wait for each other, but not for themselves',
      [waits('7d', 'R2'), waits('7d', 'R1')],
      {},
      'R1 x3 01T12:00',
    ],
    [
      'three fire once each',
      [2, 3, 4].map((n) => ({ applies_when: `subject.features.orders == ${n}` })),
      {},
      'R1 x1 01T12:00, R2 x1 01T12:00, R3 x1 01T12:00',
    ],
    [
      'its key holds a computed value',
      [{ params: { banner_id: { expr: 'event.coupon' } } }],
      { idempotency_key: '{subject_id}:{banner_id}' },
      undefined,
    ],
    [
      'its cooldown has an exception',
      [{ applies_when: 'not event.gift', forbidden_when: `${hit('R1', '7d')} and event.gift` }],
      {},
      'R1 x3 01T12:00',
    ],
  ])('is reported if %s', async (_, rules, more, expected) => {
    const [finding, ...others] = await findings(capped(rules, more))
    expect([finding.code, stepsOf(finding), others]).toEqual(['cap_overflow', expected, []])
    expect(finding.message).toContain(expected ? ' can ask' : ' may ask')
  })

  it('is not passed by a rule that can never fire, but may be by one that is in doubt', async () => {
    expect(await codes(capped([{ applies_when: 'event.items > 255' }]))).toEqual(['dead_rule R1'])
    const applies_when = 'event.ratio > 1 and event.ratio < 1.0000000000000002'
    expect(await codes(capped([{ applies_when }]))).toEqual(['cap_overflow R1', 'unconfirmed R1'])
  })

  it('names eight rules at most in its message', async () => {
    const messageFor = async (length) => {
      const rules = Array.from({ length }, () => ({}))
      return (await findings(capped(rules, { idempotency_key: '{subject_id}:{banner_id}' })))[0].message
    }
    expect(await messageFor(8)).toContain('R7, R8 may ask')
    expect(await messageFor(10)).toContain('R6, R7 and 2 more may ask')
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

describe('a cap on a scheduled rule', () => {
  it.each([
    [8, []],
    [7, ['cap_overflow R1']],
  ])('of %i a week allows for a late run before one on time', async (count, expected) => {
    const actions = { banner: action({ rate_limit: { per_subject: { count, window: '7d' } } }) }
    const rules = [{ on_event: undefined, on_schedule: { cron: '0 9 * * *', cohort: 'all' } }]
    const found = await findings({ actions, rules, cohorts: { all: { definition: true } } })
    expect(
      found.map(({ code, rules: ids, timeline }) => [code, ids, timeline].flat().join(' ').trim()),
    ).toEqual(expected)
  })
})

describe('a cap on a rule whose key changes daily', () => {
  it.each([
    [8, []],
    [7, ['cap_overflow R1']],
  ])('of %i a week allows for a week that touches eight days', async (count, expected) => {
    const rate_limit = { per_subject: { count, window: '7d' } }
    const actions = { banner: action({ rate_limit, idempotency_key: '{subject_id}:{now_day}' }) }
    expect(await codes({ actions, rules: [{}] })).toEqual(expected)
  })
})

describe('a cap for each template', () => {
  const parameters = { template_id: { type: 'string', required: true } }
  const each = { per_template: { count: 1, window: '36h' } }
  const sending = (rules, rate_limit = each) => ({
    actions: { banner: action({ rate_limit, parameters }) },
    rules: numbered(
      ...rules.map((rule, index) => ({ group: `g${index}`, ...waits('36h', `R${index + 1}`), ...rule })),
    ),
  })
  const template = (template_id) => ({ params: { template_id } })

  it('may be shared with any other rule by one that computes its template', async () => {
    const computing = template({ expr: 'event.coupon' })
    expect(await findings(sending([template('a'), template('b')]))).toEqual([])
    expect(await findings(sending([template('a'), computing]))).toMatchObject([
      { rules: ['R1', 'R2'], message: expect.stringContaining('cap of 1 in 36h') },
    ])
  })

  it("is kept by a cap on all of the action's templates, which it does not keep in turn", async () => {
    const limits = { per_template: { count: 2, window: '1d' }, per_subject: { count: 2, window: '1d' } }
    const rules = ['a', 'b'].map((id) => ({ ...template(id), forbidden_when: false }))
    expect((await findings(sending(rules, limits))).map(stepsOf)).toEqual(['R1 x3 01T12:00'])
  })
})

describe('a budget of 500 a week', () => {
  const budgeted = (rules, more) => ({
    actions: { credit: credit({ budget: { parameter: 'cents', per_subject: 500, window: '7d' }, ...more }) },
    rules: numbered(...rules.map((rule, index) => ({ group: `g${index}`, ...rule }))),
  })

  it.each([
    [250, []],
    [251, ['R1 x1 01T12:00, R1 x1 05T12:00']],
  ])('is held against the larger of two amounts that wait for each other: %i', async (cents, expected) => {
    const rules = [cents, 10].map((each) => paying(each, waits('4d', 'R1', 'R2')))
    expect((await findings(budgeted(rules))).map(stepsOf)).toEqual(expected)
  })

  it.each([
    [70, []],
    [72, ["R1 can ask for more than credit's budget of 500 cents in 7d"]],
  ])('is held against %i a day, where a cap allows one payment a day', async (cents, expected) => {
    const found = await findings(
      budgeted([paying(cents)], { rate_limit: { per_subject: { count: 1, window: '1d' } } }),
    )
    const overflows = found.filter(({ code }) => code === 'budget_overflow')
    expect(overflows.map(({ message }) => message.split(',')[0])).toEqual(expected)
  })

  it('is spent by the largest amounts first, and not at all by a rule that pays nothing', async () => {
    expect(await findings(budgeted([paying(0)]))).toEqual([])
    const rules = [paying(0), paying(100, waits('7d', 'R2')), paying(450, waits('7d', 'R3'))]
    expect(await codes(budgeted(rules))).toEqual(['budget_overflow R3 R2'])
  })
})
