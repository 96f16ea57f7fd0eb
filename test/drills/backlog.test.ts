import { describe, expect, it, onTestFinished, vi } from 'vitest'
import { BacklogWorker } from '../../central/events/backfill/backlog-worker.ts'
import { BUILD_BACKLOGS } from '../../central/events/backfill/build.ts'
import { LONG_HISTORY } from '../../central/events/features/backlog.ts'
import { FEATURES_NOW } from '../../central/events/features/read-ahead.ts'
import { Questions } from '../../central/storage/questions/questions.ts'
import { SubjectExport } from '../../protocols/admin/rights.ts'
import { DAY, instant, MINUTE } from '../../protocols/time.ts'
import { edits, grant, metric, order, rule, shopBundle } from '../support/bundles.ts'
import { command } from '../support/commands.ts'
import { Device } from '../support/devices.ts'
import { Federation, TOKEN } from '../support/federation.ts'
import { DATABASES } from '../support/postgres.ts'

const ANN = 'ann'
const LONG = LONG_HISTORY + 200
const revoke = (purpose) => ({ identity: ANN, consent: { [purpose]: false } })
const crash = (event_id) => ({ identity: ANN, event_type: 'shop.crash', event_id })
const ofCents = (aggregation, window) =>
  metric({
    type: 'money_per_subject',
    sources: [{ event: 'shop.order', field: 'cents' }],
    aggregation,
    window,
  })

/** An order of 7 cents leads to a decision, whose inputs hold every metric. */
const probing = (shop) => {
  const read = Object.keys(shop.metrics).map((name) => `subject.features.${name}@v1 >= 0`)
  shop.rules = [rule('R1', `event.cents == 7 and ${read.join(' and ')}`)]
}
const moreMetrics = (shop) => {
  shop.metrics.prices = { ...ofCents('distinct()'), type: 'count_per_subject' }
  shop.metrics.dearest = ofCents('maximum()', 'rolling_7d')
}

/** Backlogs are not worked off until the returned function is called. */
function holdBacklogs() {
  const spy = vi.spyOn(BacklogWorker.prototype, 'runRound').mockResolvedValue(false)
  onTestFinished(() => spy.mockRestore())
  return () => spy.mockRestore()
}

/** Runs `meanwhile` between each answer to a question and its use, and returns the answers so far. */
function afterAnswers(question, meanwhile) {
  const [{ ask }, answers] = [Questions.prototype, []]
  const spy = vi.spyOn(Questions.prototype, 'ask').mockImplementation(async function (asked, ...rest) {
    const answer = await ask.call(this, asked, ...rest)
    if (asked === question) await meanwhile(answers.push(answer))
    return answer
  })
  onTestFinished(() => spy.mockRestore())
  return answers
}

describe.for(DATABASES)('a person with a long history, on $name', ({ isMissing, urls }) => {
  const test = it.skipIf(isMissing)

  /** Ann has ordered once a minute until now, each time for a cent less. */
  async function start(edit = probing, count = LONG) {
    const { federation, central } = await Federation.withCentral({
      urls: await urls(),
      bundle: shopBundle(edit),
    })
    const post = async (...items) => (await federation.post(central, items)).outcomes
    const history = Array.from({ length: count }, (_, index) =>
      order(ANN, `${index}`, 10 + count - index, {
        emitted_at: instant(federation.now - (count - index) * MINUTE),
      }),
    )
    await post(grant(ANN))
    while (history.length > 0) await post(...history.splice(0, 1000))
    const settle = async () =>
      expect(await central.admin('/api/semantic/backfill', 'POST')).toEqual({ state: 'complete' })
    const seen = async () =>
      (await federation.rows('decisions'))
        .sort((a, b) => a.event_id?.localeCompare(b.event_id))
        .map(({ snapshot }) => snapshot && JSON.parse(snapshot).snapshot.features)
    const exported = () => central.admin('/api/subjects/export', 'POST', { identity: ANN })
    return { federation, central, post, settle, seen, exported, spend: (count * (count + 21)) / 2 }
  }

  test('has events acknowledged while a new metric is built, and decided with the totals as of each', async () => {
    const count = 5200
    const { federation, central, post, settle, seen, exported, spend } = await start(probing, count)
    const release = holdBacklogs()
    await federation.publish(central, shopBundle(edits(moreMetrics, probing)))
    await expect.poll(() => post(order(ANN, 'a', 7))).toEqual(['accepted'])
    expect(await post(order(ANN, 'b', 9000), order(ANN, 'a', 7), order(ANN, 'c', 7))).toEqual([
      'accepted',
      'duplicate',
      'accepted',
    ])
    expect(await seen()).toEqual([])
    const last = {
      'orders@v1': count + 3,
      'spend@v1': spend + 9014,
      'prices@v1': count + 2,
      'dearest@v1': 9000,
    }
    expect((await exported()).features).toEqual(last)

    release()
    await settle()
    const first = {
      'orders@v1': count + 1,
      'spend@v1': spend + 7,
      'prices@v1': count + 1,
      'dearest@v1': count + 10,
    }
    expect(await seen()).toEqual([first, last])
    await post(order(ANN, 'd', 11), order(ANN, 'e', 7))
    expect((await seen())[2]).toMatchObject({ 'orders@v1': count + 5, 'prices@v1': count + 2 })
    expect(await central.admin('/api/decisions/replay')).toMatchObject({ identical: 3, different: 0 })
  })

  test('comes back after most of it has left a window, and no decision rests on a later grant', async () => {
    const { federation, post, settle, seen, exported } = await start()
    await post(revoke('offers'))
    await settle()
    const release = holdBacklogs()
    federation.now += 30 * DAY - 2.5 * MINUTE
    await expect.poll(exported).toMatchObject({ features: { 'spend@v1': 11 + 12 } })
    await post(order(ANN, 'a', 7), grant(ANN, { changed_at: instant(federation.now) }), order(ANN, 'b', 7))
    release()
    await settle()
    expect(await seen()).toEqual([{ 'orders@v1': LONG + 2, 'spend@v1': 11 + 12 + 14 }])
  })

  test('has a revocation obeyed at once, and its events deleted afterwards, across a restart', async () => {
    const sendingSpend = (shop) => {
      shop.actions.banner.parameters.spend = { type: 'i64', required: true }
      shop.rules[0].then.params.spend = { expr: 'subject.features.spend@v1' }
    }
    const { federation, central, post, seen, exported } = await start(edits(probing, sendingSpend))
    await post(order(ANN, 'a', 7), crash('kept'))
    const release = holdBacklogs()
    expect(await post(order(ANN, 'b', 7), revoke('analytics'), order(ANN, 'c', 7))).toEqual([
      'accepted',
      'applied',
      'consent_missing',
    ])
    await expect
      .poll(() => federation.rows('action_acks'))
      .toMatchObject([{ status: 'withdrawn', reason: 'inputs_erased' }])
    federation.now += MINUTE
    await post(grant(ANN, { changed_at: instant(federation.now) }), order(ANN, 'd', 7))
    const held = await exported()
    expect(SubjectExport.parse(held)).toEqual(held)
    expect(held.features).toEqual({ 'orders@v1': 1, 'spend@v1': 7 })
    expect(held.events.map(({ event_id }) => event_id)).toEqual(['kept', 'd'])
    const { steps } = await central.admin('/api/subjects/timeline', 'POST', { subject: held.subject_id })
    expect(steps.filter(({ kind }) => kind === 'event')).toHaveLength(2)

    await central.stop()
    release()
    const again = await federation.central()
    await expect.poll(() => again.admin('/api/semantic/backfill', 'POST')).toEqual({ state: 'complete' })
    expect((await federation.rows('events')).map(({ event_id }) => event_id).sort()).toEqual(['d', 'kept'])
    expect(new Set(await seen())).toEqual(new Set([null, held.features]))
  })

  test("takes in a guest while events wait, and decides none of the guest's again", async () => {
    const { federation, central, post, settle, seen } = await start()
    await post(grant('guest-7'), order('guest-7', 'a', 7))
    const release = holdBacklogs()
    federation.now += 30 * DAY - 2.5 * MINUTE
    await post(order(ANN, 'b', 7))
    const merged = await central.admin('/api/subjects/merge', 'POST', { from: 'guest-7', into: ANN })
    expect(merged).not.toHaveProperty('error')
    await post(order(ANN, 'c', 7))
    release()
    await settle()
    expect((await seen()).map((features) => features['orders@v1'])).toEqual([1, LONG + 1, LONG + 3])
  })

  test("is merged while a revocation is unfinished, which deletes nothing of the other's", async () => {
    const { federation, post, settle, seen } = await start()
    await post(order(ANN, 'a', 7), grant('bob'), order('bob', 'b', 7))
    const release = holdBacklogs()
    await post(revoke('analytics'), { identity: 'bob', merge: { from: ANN } })
    release()
    await settle()
    expect(await federation.rows('events')).toMatchObject([{ event_id: 'b' }])
    expect(new Set(await seen())).toEqual(new Set([null, { 'orders@v1': 1, 'spend@v1': 7 }]))
  })

  test('has no waiting event decided that a merge has left without consent', async () => {
    const { federation, post, settle, seen } = await start((shop) => {
      shop.rules = [rule('R1', 'event.cents == 7')]
    })
    const release = holdBacklogs()
    federation.now += 30 * DAY - 2.5 * MINUTE
    await post(order(ANN, 'a', 7))
    expect(await federation.rows('backlogs')).toHaveLength(1)
    await post({ identity: 'bob', consent: { offers: true } }, { identity: 'bob', merge: { from: ANN } })
    release()
    await settle()
    expect(await seen()).toEqual([])
  })

  test('adds no revoked event to a figure about everyone after a new grant', async () => {
    const counting = (shop) => Object.assign(shop.metrics, { all: metric({ type: 'count_global' }) })
    const { federation, central, post, settle } = await start(counting)
    const all = async () => (await central.admin('/api/semantic/metrics')).metrics[0].value
    const release = holdBacklogs()
    await post(revoke('analytics'))
    await post(grant(ANN, { changed_at: instant(++federation.now) }), order(ANN, 'a'))
    expect(await all()).toBe(0)
    release()
    await settle()
    expect(await all()).toBe(1)
  })

  test('gets no decision during a halt, and none from a bundle that was rolled back', async () => {
    const { federation, central, post, settle } = await start()
    const named = (id) => (shop) => Object.assign(shop, { rules: [rule(id, 'event.cents == 7')] })
    const good = shopBundle(named('GOOD'))
    const release = holdBacklogs()
    await federation.publish(central, good)
    await federation.publish(central, shopBundle(edits(moreMetrics, named('BAD'))))
    afterAnswers(BUILD_BACKLOGS, (count) => count === 1 && federation.publish(central, undefined))
    await expect.poll(() => post(order(ANN, 'a', 7))).toEqual(['accepted'])
    release()
    await expect.poll(() => central.ledger.channel('pulse/main', federation.now).status).toBe('halted')
    const rounds = vi.spyOn(BacklogWorker.prototype, 'runRound')
    onTestFinished(() => rounds.mockRestore())
    await expect.poll(() => rounds.mock.calls.length).toBeGreaterThan(1)
    expect(await federation.rows('decisions')).toEqual([])

    await federation.publish(central, good, { rollback: true })
    await settle()
    expect(await federation.rows('decisions')).toMatchObject([{ rule_id: 'GOOD' }])
  })

  test('catches up although a sender keeps repeating their grant', async () => {
    const { federation, post, settle, seen } = await start()
    const answers = afterAnswers(
      BUILD_BACKLOGS,
      (count) => count < 3 && post(grant(ANN, { changed_at: instant(++federation.now) })),
    )
    await post(revoke('ops'), order(ANN, 'a', 7))
    await settle()
    expect(answers).toHaveLength(1)
    expect(await seen()).toMatchObject([{ 'orders@v1': LONG + 1 }])
  })

  test('is read for a schedule or a device with no lock, and a revocation meanwhile still holds', async () => {
    const daily = (shop) => {
      const condition = 'subject.features.orders@v1 > 0'
      shop.cohorts = { buyers: { definition: condition } }
      shop.rules = [
        rule('S1', condition, { on_event: undefined, on_schedule: { cron: '0 9 * * *', cohort: 'buyers' } }),
        rule('C1', condition, { runtime: 'client', on_event: { type: 'shop.tap' } }),
      ]
    }
    const { federation, central, post, seen } = await start(daily)
    holdBacklogs()
    await post(revoke('ops'), order(ANN, 'a'))
    const answers = afterAnswers(FEATURES_NOW, (count) =>
      post(count < 3 ? order(ANN, `during ${count}`) : revoke('analytics')),
    )
    const nine = Math.floor(federation.now / DAY) * DAY + 9 * 60 * MINUTE
    federation.now = nine > federation.now ? nine : nine + DAY
    await expect.poll(seen).toMatchObject([{ 'orders@v1': LONG + 1 }])

    const phone = await Device.of(federation, central, ANN, { consents: false })
    expect(phone.state.snapshot.features).toEqual({ 'orders@v1': LONG + 2 })
    expect((await phone.ask('state')).snapshot.features).toEqual({ 'orders@v1': null })
    expect(answers).toHaveLength(3)
  })

  test('is gone when a withdrawal or an erasure returns', async () => {
    const { federation, central, post } = await start()
    await post(crash('kept'))
    await central.admin('/api/subjects/withdraw', 'POST', { identity: ANN, purposes: ['analytics'] })
    expect(await federation.rows('events')).toMatchObject([{ event_id: 'kept' }])
    expect(await central.admin('/api/subjects/erase', 'POST', { identity: ANN })).toMatchObject({
      found: true,
    })
    for (const table of ['events', 'event_keys', 'features', 'backlogs'])
      expect(await federation.rows(table)).toEqual([])
  })

  test("everyone gets a new metric's totals without an event, unless that is cancelled", async () => {
    const { federation, central, post, settle } = await start()
    await post(grant('bob'), order('bob', 'a', 5), order('bob', 'b', 6))
    await settle()
    const run = async (...flags) =>
      (await command(['metric', 'backfill', ...flags, '--url', central.adminUrl], { PULSE_TOKEN: TOKEN }))
        .json
    const held = Promise.withResolvers()
    const spy = vi.spyOn(BacklogWorker.prototype, 'runRound').mockReturnValue(held.promise)
    onTestFinished(() => spy.mockRestore())
    onTestFinished(() => held.resolve(false))
    await expect.poll(() => spy.mock.calls.length).toBe(1)
    await federation.publish(central, shopBundle(edits(moreMetrics, probing)))
    await expect.poll(() => run('--cancel')).toEqual({ state: 'cancelled' })
    held.resolve(false)
    await expect.poll(() => spy.mock.calls.length).toBeGreaterThan(1)
    expect(await federation.rows('distinct_values')).toEqual([])

    spy.mockRestore()
    expect(await run()).toEqual({ state: 'complete' })
    expect(await federation.rows('distinct_values')).toHaveLength(LONG + 2)
  })
})
