import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, it, onTestFinished, vi } from 'vitest'
import { EXPERIMENT_ANALYSIS } from '../../central/decisions/experiments/questions.ts'
import { Questions } from '../../central/storage/questions/questions.ts'
import { DAY, HOUR, instant, MINUTE } from '../../protocols/time.ts'
import { PLAIN } from '../support/aggregates.ts'
import { edits, grant, metric, order, rule, shopBundle } from '../support/bundles.ts'
import { experiment, seeded, trialBundle } from '../support/experiments.ts'
import { DATABASES } from '../support/postgres.ts'
import { started } from '../support/retention.ts'

/** Orders are kept for 20 days. Only a bundle that was signed under 0.2.0 can have the window of 45. */
const SHAPES = Object.keys(PLAIN).flatMap((kind) =>
  [7, 20, 45, Infinity].map((days) => ({ kind, days, name: `${kind}_${days}` })),
)

function everyShape(shop) {
  shop.events.order.retention_days = 20
  const source = { event: 'shop.order', field: 'cents' }
  shop.rules = []
  shop.metrics = {}
  for (const { kind, days, name } of SHAPES) {
    const own = metric({
      aggregation: `${kind}()`,
      sources: [{ ...source, field: kind === 'count' ? undefined : 'cents' }],
      window: days < Infinity ? `rolling_${days}d` : undefined,
    })
    shop.metrics[name] = own
    shop.metrics[`all_${name}`] = { ...own, type: 'float_global' }
  }
  shop.dimensions = Object.fromEntries(
    ['first', 'latest'].map((keep) => [keep, { type: 'u64', keep, sources: [source] }]),
  )
}

const close = (value) => (value === null ? null : expect.closeTo(value, 6))

function recomputed(events, now, prefix = '') {
  const within = (days) => events.filter(({ time }) => time > now - days * DAY).map(({ cents }) => cents)
  return Object.fromEntries(
    SHAPES.map(({ kind, days, name }) => [`${prefix}${name}@v1`, close(PLAIN[kind](within(days)))]),
  )
}

describe.for(DATABASES)('remainders, on $name', ({ isMissing, urls }) => {
  const test = it.skipIf(isMissing)

  test('keep every aggregate exact through expiry, old arrivals, repeats, rebuilds and revocations', async () => {
    const { federation, central, pass, exported } = await started(await urls(), shopBundle(everyShape))
    const random = seeded(3)
    const below = (limit) => Math.floor(random() * limit)
    const people = ['ann', 'bob', 'eve']
    await federation.post(
      central,
      people.map((each) => grant(each)),
    )
    let counted = []
    const sent = []
    for (let round = 0; round < 9; round++) {
      const fresh = Array.from({ length: 12 }, (_, n) => {
        const time = federation.now - below(n % 3 ? 10 * 24 : 60 * 24) * HOUR
        return { who: people[below(round > 5 ? 2 : 3)], id: `${round}-${n}`, time, cents: 1 + below(9) }
      })
      const again = sent.filter(() => random() < 0.2)
      const { outcomes } = await federation.post(
        central,
        [...fresh, ...again].map(({ who, id, time, cents }, at) =>
          // Half of the repeats come as a file with no dates would send them.
          order(who, id, cents, at >= fresh.length && at % 2 ? {} : { emitted_at: instant(time) }),
        ),
      )
      expect(outcomes).toEqual([...fresh.map(() => 'accepted'), ...again.map(() => 'duplicate')])
      counted.push(...fresh)
      sent.push(...fresh.filter(({ who }) => who !== 'eve'))

      // Revoking another purpose changes no total.
      if (round === 3) await federation.post(central, [{ identity: 'ann', consent: { ops: false } }])
      if (round === 5) {
        await federation.post(central, [{ identity: 'eve', consent: { analytics: false } }])
        counted = counted.filter(({ who }) => who !== 'eve')
      }
      // Another type for the field changes every fingerprint, so all states are built again.
      if (round === 6) {
        const widened = (shop) => Object.assign(shop.events.order.fields.cents, { type: 'u64' })
        await federation.publish(central, shopBundle(edits(everyShape, widened)))
      }
      if (round % 3 !== 1) await pass(1 + below(15))

      for (const who of people.slice(0, 2)) {
        const own = counted.filter((each) => each.who === who).toSorted((a, b) => a.time - b.time)
        const { features, dimensions, events, counts_from } = await exported(who)
        expect(features).toEqual(recomputed(own, federation.now))
        expect(dimensions).toEqual({ first: own[0].cents, latest: own.at(-1).cents })
        expect(events).toHaveLength(own.filter(({ time }) => time >= federation.now - 20 * DAY).length)
        expect(counts_from).toEqual({})
      }
      const { metrics } = await central.admin('/api/semantic/metrics')
      expect(Object.fromEntries(metrics.map(({ metric, value }) => [metric, value]))).toEqual(
        recomputed(counted, federation.now, 'all_'),
      )
    }

    await pass(50)
    const remainders = await federation.rows('remainders')
    expect(new Set(remainders.map(({ subject }) => subject)).size).toBe(2)
    expect(remainders.filter(({ emitted_at }) => emitted_at !== null)).toHaveLength(2 * 2)
    for (const identity of people) await central.admin('/api/subjects/erase', 'POST', { identity })
    for (const table of ['events', 'remainders', 'distinct_values', 'event_keys'])
      expect(await federation.rows(table)).toEqual([])
  })

  test('no metric turns unknown because it grew', async () => {
    const { federation, central, exported } = await started(await urls(), shopBundle(everyShape))
    const start = federation.now
    await federation.post(central, [grant('ann')])
    // Each value is a candidate for the minimum of a window, and they leave it one by one.
    const rising = (from, to) =>
      Array.from({ length: to - from }, (_, n) =>
        order('ann', `${from + n}`, from + n + 1, { emitted_at: instant(start - 2000 + from + n) }),
      )
    await federation.post(central, rising(0, 800))
    await federation.post(central, rising(800, 1600))
    expect((await exported()).features).toMatchObject({
      'distinct_Infinity@v1': 1600,
      'distinct_7@v1': 1600,
      'minimum_7@v1': 1,
    })
    for (const gone of [100, 700, 1599]) {
      federation.now = start - 2000 + 7 * DAY + gone - 1
      await federation.post(central, [order('ann', `again ${gone}`, 1600)])
      expect((await exported()).features).toMatchObject({
        'distinct_Infinity@v1': 1600,
        'distinct_7@v1': 1600 - gone,
        'minimum_7@v1': gone + 1,
      })
    }
  })
})

it("leaves nothing of an expired event in central's files but what a definition needs", async () => {
  const bundle = shopBundle((shop) => {
    const text = { type: 'string', pii: false }
    Object.assign(shop.events.order.fields, { coupon: text, town: text })
    shop.metrics.coupons = metric({
      aggregation: 'distinct()',
      sources: [{ event: 'shop.order', field: 'coupon' }],
    })
    shop.rules = [rule('A', 'subject.features.orders == 1')]
  })
  const { federation, central, pass, exported } = await started({}, bundle)
  const time = federation.now - 12_345
  const sale = (id, emittedAt) => ({
    ...order('ann', `telling-id-${id}`, 0, { emitted_at: instant(emittedAt) }),
    fields: { cents: 987_654_321, coupon: `telling-coupon-${id}`, town: 'telling-town' },
  })
  const crash = { identity: 'ann', event_type: 'shop.crash', event_id: 'telling-id-revoked' }
  await federation.post(central, [grant('ann'), sale('live', time), sale('old', time - 400 * DAY), crash])
  await federation.post(central, [{ identity: 'ann', consent: { ops: false } }])
  const dir = federation.dirOf('central')
  const telling = () => {
    const files = readdirSync(dir).filter((name) => name.startsWith('central.sqlite'))
    const text = files.map((name) => readFileSync(join(dir, name), 'latin1')).join()
    return [...new Set(text.match(/telling-(id-old|id-re|id-li|coupon|town)|987654321/g))]
  }
  expect(telling()).toContain('telling-id-li')
  expect((await exported()).decisions).toMatchObject([{ inputs: { event_id: 'telling-id-live' } }])
  expect(telling()).not.toContain('telling-id-old')

  await pass(91)
  await expect.poll(telling).toEqual([])
  for (const table of ['features', 'remainders', 'distinct_values'])
    expect(JSON.stringify(await federation.rows(table))).not.toContain(`${time}`)
  expect(await central.admin('/api/decisions/replay')).toMatchObject({ identical: 1 })
  expect(await exported()).toMatchObject({
    decisions: [{ inputs: { event_id: null } }],
    events: [],
    expired_events: 3,
    features: { 'orders@v1': 2, 'coupons@v1': 2 },
  })
})

it('leaves a short window where it is when an event leaves a long one, so that those that waited count in it', async () => {
  const bundle = shopBundle((shop) => {
    shop.events.order.retention_days = 30
    shop.metrics.burst = metric({ window: 'rolling_1h' })
    shop.rules = [
      rule('A', 'subject.features.burst == 2 and subject.features.spend == 30', { max_event_age: '2d' }),
    ]
  })
  const { federation, central, pass } = await started({}, bundle)
  await federation.post(central, [grant('ann'), order('ann', 'old', 1)])
  await pass(31)
  const waited = (id, cents, minutes) =>
    order('ann', id, cents, { emitted_at: instant(federation.now - minutes * MINUTE) })
  await federation.post(central, [waited('a', 10, 1500), waited('b', 20, 1490)])
  expect(await central.decisions()).toMatchObject([{ rule_id: 'A' }])
})

it('says from when a definition counts if it is new or starts again, and keeps one whole through a rollback', async () => {
  const offered = (shop) => Object.assign(shop.metrics, { offered: metric({ consent_required: 'offers' }) })
  const paid = { aggregation: 'sum()', sources: [{ event: 'shop.order', field: 'cents' }] }
  const first = shopBundle((shop) =>
    Object.assign(shop.metrics, { paid: metric({ ...paid, consent_required: 'offers' }) }),
  )
  const second = shopBundle(
    edits(offered, (shop) => {
      shop.metrics.largest = metric({ ...paid, aggregation: 'maximum()' })
      shop.metrics.twice = {
        type: 'float_per_subject',
        formula: 'largest * 2',
        consent_required: 'analytics',
      }
    }),
  )
  const { federation, central, pass, exported } = await started({}, first)
  const dayAfter = () => instant((Math.floor(federation.now / DAY) + 1) * DAY)
  const overall = async () => (await central.admin('/api/semantic/counts_from')).counts_from
  const afterA = dayAfter()
  await federation.post(central, [grant('ann'), order('ann', 'a', 500)])
  await pass(3)
  const afterB = dayAfter()
  await federation.post(central, [order('ann', 'b', 70)])
  await pass(88)
  await federation.post(central, [order('ann', 'c', 1)])

  await federation.publish(central, second)
  expect(await overall()).toEqual({ 'largest@v1': afterA, 'twice@v1': afterA })
  expect(await exported()).toMatchObject({
    features: { 'orders@v1': 3, 'offered@v1': 3, 'largest@v1': 70 },
    counts_from: { 'largest@v1': afterA, 'twice@v1': afterA },
  })

  // The second order expires while the bundle in force has no sum.
  await pass(3)
  await federation.publish(central, first, { rollback: true })
  expect(await exported()).toMatchObject({ features: { 'paid@v1': 571 }, counts_from: {} })

  await federation.post(central, [{ identity: 'ann', consent: { offers: false } }])
  federation.now++
  await federation.post(central, [grant('ann', { changed_at: instant(federation.now) })])
  const { features, counts_from } = await exported()
  expect([features, counts_from]).toMatchObject([{ 'orders@v1': 3, 'paid@v1': 1 }, { 'paid@v1': afterB }])

  // After a week, nothing is kept for a definition that is gone.
  await pass(8)
  expect((await federation.rows('remainders')).map(({ count }) => count)).toEqual([2])
  await federation.publish(central, second)
  expect(await overall()).toMatchObject({ 'largest@v1': afterB })

  await federation.post(central, [{ identity: 'ann', consent: { analytics: false } }])
  expect(await federation.rows('remainders')).toEqual([])
  federation.now++
  await federation.post(central, [grant('ann', { changed_at: instant(federation.now) })])
  expect(await exported()).toMatchObject({
    features: { 'orders@v1': 0 },
    counts_from: { 'orders@v1': instant(federation.now), 'spend@v1': instant(federation.now) },
  })
})

it("keeps an experiment's outcomes after their events have expired", async () => {
  const measured = { primary: 'spend', guardrails: ['refunds'], window: '2d' }
  const bundle = trialBundle([{ experiment: experiment({ ends_at: '2031-01-01', metrics: measured }) }])
  const { federation, central, pass } = await started({}, bundle)
  const people = Array.from({ length: 150 }, (_, n) => `person-${n}`)
  const buy = async (id, cents) => {
    federation.now += HOUR
    await federation.post(
      central,
      people.map((each, n) => order(each, id, cents + n)),
    )
  }
  const consent = { analytics: true, offers: true, experiments: true }
  await federation.post(
    central,
    people.map((identity) => ({ identity, consent })),
  )
  await buy('before', 10)
  await buy('exposing', 2000)
  await buy('within', 100)
  await pass(3)
  await buy('after', 500)
  const report = async () => (await central.admin('/api/experiments/report?id=offer')).metrics
  const before = await report()
  expect(before[0].variants.map(({ mean }) => mean > 100 && mean < 250)).toEqual([true, true])

  // The clock moves on during an analysis, which has postponed the exposures' deletion by only 90 days.
  const [{ ask }, passed] = [Questions.prototype, Promise.withResolvers()]
  let analyses = 0
  const spy = vi.spyOn(Questions.prototype, 'ask').mockImplementation(async function (question, ...rest) {
    if (question === EXPERIMENT_ANALYSIS && ++analyses === 1) await passed.promise
    return ask.call(this, question, ...rest)
  })
  onTestFinished(() => spy.mockRestore())
  onTestFinished(passed.resolve)
  federation.now += HOUR
  await expect.poll(() => analyses).toBe(1)
  await pass(95)
  passed.resolve()
  await expect.poll(() => analyses).toBe(2)
  expect(await federation.rows('events')).toEqual([])
  expect(await report()).toEqual(before)
})
