import { describe, expect, it } from 'vitest'
import { encodeRecord } from '../../protocols/records/signed.ts'
import { DAY, instant } from '../../protocols/time.ts'
import { edits, grant, metric, order, shopBundle } from '../support/bundles.ts'
import { Federation } from '../support/federation.ts'
import { DATABASES } from '../support/postgres.ts'
import { pointerAfter, quorum, SIGNERS, signedBy } from '../support/records.ts'
import { started } from '../support/retention.ts'

/** Everything is kept for 10 days, though orders are counted for 30, and crashes for good. */
const brief = (shop) => {
  for (const event of Object.values(shop.events)) event.retention_days = 10
  shop.metrics.orders = metric({ window: 'rolling_30d' })
  shop.metrics.crashes = metric({ sources: [{ event: 'shop.crash' }], consent_required: 'ops' })
}
const bundle = shopBundle(brief)

describe.for(DATABASES)('retention, on $name', ({ name, isMissing, urls }) => {
  const test = it.skipIf(isMissing)

  test('deletes events once, whatever counts them, and keeps features exact', async () => {
    const { federation, central, pass, deletions } = await started(await urls(), bundle)
    if (name === 'PostgreSQL')
      await federation
        .central({ name: 'replica', peerKey: 'central' })
        .then((replica) => federation.publish(replica, bundle))
    const at = { emitted_at: instant(federation.now) }
    const old = [
      order('ann', 'a', 5, at),
      order('ann', 'r', 1, { ...at, event_type: 'shop.refund' }),
      { identity: 'ann', event_type: 'shop.crash', event_id: 'c', ...at },
    ]
    await federation.post(central, [grant('ann'), ...old])
    const held = async () =>
      Object.fromEntries(
        (await federation.rows('events')).map(({ event_id, fields }) => [event_id, fields !== null]),
      )
    const features = async () =>
      (await central.admin('/api/subjects/export', 'POST', { identity: 'ann' })).features

    await pass(20)
    expect(await held()).toEqual({})
    const outcomes = (await federation.post(central, [...old, order('ann', 'b', 7)])).outcomes
    expect(outcomes).toEqual(['duplicate', 'duplicate', 'duplicate', 'accepted'])

    await pass(11)
    expect(await held()).toEqual({})
    expect((await federation.post(central, [...old, order('ann', 'd', 11)])).outcomes).toEqual([
      'duplicate',
      'duplicate',
      'duplicate',
      'accepted',
    ])
    expect(await features()).toEqual({ 'orders@v1': 2, 'spend@v1': 18, 'crashes@v1': 1 })
    expect(await deletions()).toEqual([
      { 'events.shop.order': 1, 'events.shop.refund': 1, 'events.shop.crash': 1 },
      { 'events.shop.order': 1 },
    ])

    // A total outlives a revocation of another purpose, but not one of its own.
    await central.admin('/api/subjects/withdraw', 'POST', { identity: 'ann', purposes: ['analytics'] })
    expect(await features()).toMatchObject({ 'orders@v1': null, 'crashes@v1': 1 })
    await federation.post(central, [{ identity: 'ann', consent: { ops: false } }])
    federation.now++
    await federation.post(central, [
      { identity: 'ann', consent: { ops: true, analytics: true }, changed_at: instant(federation.now) },
    ])
    expect(await features()).toEqual({ 'orders@v1': 0, 'spend@v1': 0, 'crashes@v1': 0 })
  })

  test('drops audit bodies and decisions in their time, and the recheck takes no earlier loss', async () => {
    const { federation, central, pass, deletions } = await started(await urls(), bundle)
    await federation.decide(central, 2)
    await central.admin('/api/subjects/erase', 'POST', { identity: 'person-0' })
    const recheck = () => central.admin('/api/audit/recheck', 'POST')

    await pass(367)
    expect((await deletions()).at(-1)).toMatchObject({ 'audit_bodies.ui_personalization': 2 })
    expect(await central.decisions()).toHaveLength(1)
    expect(await central.admin('/api/decisions/replay')).toMatchObject({ identical: 1 })
    await pass(1500)
    expect([
      await central.decisions(),
      await federation.rows('outbox'),
      await federation.rows('erasures'),
    ]).toEqual([[], [], []])
    expect(await recheck()).toHaveProperty('records')

    await federation.inDatabase((tx) =>
      tx.on().updateTable('audit_records').set({ body: null, salt: null, recorded_at: 0 }).execute(),
    )
    expect((await recheck()).error.code).toBe('tampered')
  })
})

it('keeps a lifetime total through a revocation that comes while the bundle is missing', async () => {
  const { federation, central, pass, exported } = await started({}, shopBundle())
  await federation.post(central, [grant('ann'), order('ann', 'a'), order('ann', 'b')])
  await pass(91)
  const next = shopBundle((shop) => Object.assign(shop.purposes.ops, { description: 'Another' }))
  const previous = central.ledger.channel('pulse/main', federation.now).inForce.payload
  const pointer = signedBy(
    pointerAfter(federation.network, previous, next.id, { at: federation.now }),
    ...SIGNERS,
  )
  await central.peer.records.admit([encodeRecord(pointer)])
  const revocation = { identity: 'ann', consent: { ops: false } }
  expect((await federation.post(central, [revocation], { contract_id: null })).outcomes).toEqual(['applied'])
  await federation.hand(central, pointer, next)
  expect((await exported()).features).toMatchObject({ 'orders@v1': 2 })
})

it('keeps a lifetime sum when its field is widened after the retention has passed', async () => {
  const summing = (type) =>
    shopBundle((shop) => {
      delete shop.metrics.spend.window
      shop.events.order.fields.cents.type = type
    })
  const { federation, central, pass, exported } = await started({}, summing('u32'))
  await federation.post(central, [grant('ann'), order('ann', 'a', 5), order('ann', 'b', 7)])
  await pass(91)
  await federation.publish(central, summing('u64'))
  expect((await exported()).features).toMatchObject({ 'spend@v1': 12 })
})

it('deletes nothing under an expired pointer, and goes on after a run that a wrong clock dated', async () => {
  const { federation, central, jump, deletions } = await started({}, bundle)
  await jump(1)
  const start = federation.now
  await jump(60)
  federation.now = start
  await federation.post(central, [grant('ann'), order('ann', 'r', 1, { event_type: 'shop.refund' })])

  federation.now = start + 400 * DAY
  await expect
    .poll(() => federation.logs.some(({ message }) => /^nothing is deleted/.test(message)))
    .toBe(true)
  federation.now = start
  await jump(2)
  expect(await deletions()).toEqual([])
  expect(await central.admin('/api/audit/recheck', 'POST')).toHaveProperty('records')
  // As after an outage: the first run doubts the clock, and the next day's makes up for all of it.
  await jump(30)
  expect(await deletions()).toEqual([])
  await jump(1)
  expect(await deletions()).toEqual([{ 'events.shop.refund': 1 }])
})

it('goes on deleting past the end of its pointer while the clock has run evenly', async () => {
  const { federation, central, jump, deletions } = await started({}, bundle)
  await federation.publish(central, bundle, { expires: instant(federation.now + 3 * DAY) })
  await federation.post(central, [grant('ann'), order('ann', 'r', 1, { event_type: 'shop.refund' })])
  for (let day = 0; day < 12; day += 2) await jump(2)
  expect([central.problems(), await deletions()]).toEqual([
    expect.arrayContaining(['pointer_expired']),
    [{ 'events.shop.refund': 1 }],
  ])
})

it.for([
  [
    'is acted on throughout',
    ['pulse/main', 'pulse/beta'],
    { central: { channels: ['pulse/main', 'pulse/beta'] } },
  ],
  [
    'was a dry run, and is now acted on',
    ['pulse/main'],
    { central: { channels: ['pulse/main', 'pulse/beta'] } },
  ],
  ['was a dry run, and is no longer followed', ['pulse/main'], { channels: ['pulse/main'] }],
])("keeps a second channel's own promise, if it %s", async ([, actedOn, later]) => {
  const channel = 'pulse/beta'
  const channels = { 'pulse/main': quorum(2, ...SIGNERS), [channel]: quorum(2, ...SIGNERS) }
  const federation = await Federation.found({ registry: { channels } })
  const central = await federation.central({ central: { channels: actedOn } })
  const daily = shopBundle((shop) => Object.assign(shop.events.refund, { retention_days: 1 }))
  await federation.publish(central, shopBundle())
  await federation.publish(central, daily, { channel })
  const refund = (id) => [grant('ann'), order('ann', id, 1, { event_type: 'shop.refund' })]
  await federation.post(central, refund('main'))
  await federation.post(central, refund('beta'), { channel })
  const stored = async () => (await federation.rows('events')).map(({ event_id }) => event_id).sort()
  expect(await stored()).toEqual(['beta', 'main'])

  await central.stop()
  federation.now += 1.5 * DAY
  await federation.central(later)
  await expect.poll(stored).toEqual(['main'])
})

it('keeps a type that was rolled back as long as the last bundle that had it would', async () => {
  const viewing = (retention_days, window) =>
    shopBundle(
      edits(brief, (shop) => {
        shop.events.view = { ...shop.events.crash, retention_days }
        shop.metrics.views = metric({ window, sources: [{ event: 'shop.view' }], consent_required: 'ops' })
      }),
    )
  const { federation, central, pass, exported } = await started({}, bundle)
  await federation.publish(central, viewing(7, 'rolling_7d'))
  await federation.post(central, [{ identity: 'ann', event_type: 'shop.view', event_id: 'v' }])
  await federation.publish(central, viewing(60, 'rolling_60d'))
  expect((await exported()).features).toMatchObject({ 'views@v1': 1 })
  await federation.publish(central, bundle, { rollback: true })
  await pass(59)
  expect((await exported()).events).toMatchObject([{ event_type: 'shop.view' }])
  await pass(2)
  expect((await exported()).events).toEqual([])
})

it('takes no event twice after its retention is shortened, from an old sender or after a rollback', async () => {
  const long = shopBundle()
  const { federation, central, pass, deletions } = await started({}, long)
  const refund = order('ann', 'r', 1, { event_type: 'shop.refund', emitted_at: instant(federation.now) })
  const resend = async () => (await federation.post(central, [refund], { contract_id: long.id })).outcomes
  await federation.post(central, [grant('ann'), refund])
  await pass(35)
  await federation.publish(central, bundle)
  await pass(1)
  expect(await deletions()).toMatchObject([{ 'events.shop.refund': 1 }])
  expect(await resend()).toEqual(['duplicate'])
  await federation.publish(central, long, { rollback: true })
  expect(await resend()).toEqual(['duplicate'])
})

it('keeps events and audit bodies through a jump of the clock within the life of the pointer', async () => {
  const { federation, central, pass, jump, deletions } = await started({}, bundle)
  await pass(350)
  await federation.post(central, [grant('ann'), order('ann', 'r', 1, { event_type: 'shop.refund' })])
  await jump(60)
  federation.now -= 60 * DAY
  expect(await deletions()).toEqual([])
  expect(await central.admin('/api/audit/recheck', 'POST')).toHaveProperty('records')
  await pass(91)
  expect((await deletions()).flatMap(Object.keys)).toEqual([
    'events.shop.refund',
    expect.stringMatching(/^audit_bodies/),
  ])
})

it("tells a copy from a reused id at any time, before and after a person's keys leave their features", async () => {
  const { federation, central } = await started({}, bundle)
  const orders = Array.from({ length: 20 }, (_, n) => order('ann', `${n}`))
  await federation.post(central, [grant('ann'), ...orders.slice(0, 18)])
  await federation.post(central, orders.slice(18))
  expect(await federation.rows('event_keys')).toHaveLength(18)
  federation.now++
  const again = [orders[0], orders[19], order('ann', '1', 77), order('ann', '18', 77), order('ann', '20')]
  expect((await federation.post(central, again)).outcomes).toEqual([
    ...['duplicate', 'duplicate', 'event_id_reused', 'event_id_reused', 'accepted'],
  ])
})
