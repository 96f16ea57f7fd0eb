import { describe, expect, it, onTestFinished, vi } from 'vitest'
import { DAY, HOUR, instant, MINUTE, SECOND } from '../../protocols/time.ts'
import { batchStreamTo } from '../support/batch-streams.ts'
import { grant, order, shopBundle } from '../support/bundles.ts'
import { Federation, outcomeOf } from '../support/federation.ts'
import { filesHolding } from '../support/processes.ts'

async function relaying(edgeOptions) {
  const { federation, central, bundle } = await Federation.withCentral()
  const edge = await federation.edgeBeside('edge', central, edgeOptions)
  return { federation, central, bundle, edge, depth: (node = edge) => node.status().queue_depth }
}

/** Sends single sealed batches through a node, as a sender without the SDK might. */
async function batchSenderThrough(federation, node) {
  const { link, pack } = await batchStreamTo(federation, node)
  return async (stream, items, { as = 'billing', change = (sealedBatch) => sealedBatch } = {}) => {
    const packed = await pack({ lowest: 1, ...stream }, items, as)
    const queued = Promise.withResolvers()
    const answer = link.deliver(change(packed.sealedBatch), queued.resolve)
    await Promise.race([queued.promise, answer])
    answer.catch(() => {})
    return { ...packed, answer }
  }
}
const LANE = 'a'.repeat(32)
const TWO_ORDERS = [
  [grant('ann@example.org')],
  [order('ann@example.org', 'first')],
  [order('ann@example.org', 'second')],
]

describe('a relay', () => {
  it("carries batches in order and brings back central's receipts", async () => {
    const { federation, central, edge, depth } = await relaying()
    const sender = await federation.sender(edge)
    const batches = Array.from({ length: 15 }, (_, index) => [
      [grant(`p${index}`)],
      [order(`p${index}`, 'a'), order(`p${index}`, 'b', -1)],
    ]).flat()
    const results = await Promise.all(batches.map((items) => sender.send(items)))
    expect(results.flat().map(outcomeOf)).toEqual(
      Array(15).fill(['applied', 'accepted', 'schema_violation']).flat(),
    )
    await expect.poll(depth).toBe(0)
    expect(central.problems()).toEqual([])
  })

  it('holds sealed batches through a restart while central is down, and delivers them with the sender gone', async () => {
    const { federation, central, edge, depth } = await relaying()
    await central.stop()
    const sender = await federation.sender(edge, { until: 'queued' })
    expect(await Promise.all(TWO_ORDERS.map((items) => sender.send(items)))).toEqual([
      ['queued'],
      ['queued'],
      ['queued'],
    ])
    await sender.close()
    await expect.poll(edge.problems).toEqual(['central_unreachable'])
    await edge.stop()
    expect(filesHolding(federation.dirOf('edge'), 'example.org')).toEqual([])

    const back = await federation.edge('edge')
    expect(depth(back)).toBe(3)
    const restarted = await federation.central({ peers: [back] })
    await expect.poll(() => depth(back)).toBe(0)
    expect(await restarted.decisions()).toHaveLength(1)
  })

  it('answers a waiting sender once central is back', async () => {
    const { federation, central, edge, depth } = await relaying()
    await central.stop()
    const sender = await federation.sender(edge)
    const results = Promise.all(TWO_ORDERS.map((items) => sender.send(items)))
    await expect.poll(depth).toBe(3)
    await federation.central()
    expect((await results).flat().map(outcomeOf)).toEqual(['applied', 'accepted', 'accepted'])
  })

  it('scenario 18: with its quota full says to try later and is not ready, keeps one copy of a batch, and recovers', async () => {
    const { federation, central, edge, depth } = await relaying({ queueBytes: 4000 })
    await central.stop()
    const send = await batchSenderThrough(federation, edge)
    for (const sequence of [1, 1, 1, 2]) await send({ id: LANE, sequence }, [grant('ann')])
    expect(depth()).toBe(2)
    const third = await send({ id: LANE, sequence: 3 }, [grant('ann')])
    expect(await third.answer).toMatchObject({ outcome: 'later', reason: 'queue_full' })
    expect(edge.problems()).toContain('queue_full')

    await federation.central()
    await expect.poll(() => [depth(), edge.problems()]).toEqual([0, []])
  })

  it('scenario 18: with its disk full or failing says to try later and is not ready, and recovers by itself', async () => {
    let free = 0
    const { federation, edge, depth } = await relaying({ freeBytes: async () => free })
    const send = await batchSenderThrough(federation, edge)
    const answer = async () => (await send({ id: LANE, sequence: 1 }, [grant('ann')])).answer
    await expect.poll(edge.problems).toEqual(['disk_full'])
    expect(await answer()).toMatchObject({ outcome: 'later', reason: 'queue_full' })
    free = 2 ** 30
    await expect.poll(edge.problems).toEqual([])

    const noSpace = Object.assign(new Error('No space left on device'), { code: 'LEVEL_IO_ERROR' })
    const writes = vi.spyOn(edge.peer.init.level, '_batch').mockRejectedValue(noSpace)
    expect(await answer()).toMatchObject({ outcome: 'later', reason: 'queue_full' })
    await expect.poll(edge.problems).toEqual(['disk_failing'])
    writes.mockRestore()
    await expect.poll(edge.problems).toEqual([])
    expect(await answer()).toMatchObject({ outcome: 'final', reason: null })
    await expect.poll(depth).toBe(0)
  })

  it('scenario 22: keeps a batch until its predecessor has come another way, and lets other streams go on', async () => {
    const { federation, central, edge, depth } = await relaying()
    const [viaEdge, direct] = [
      await batchSenderThrough(federation, edge),
      await batchSenderThrough(federation, central),
    ]
    const early = await viaEdge({ id: LANE, sequence: 2 }, [order('ann', 'a'), order('ann', 'b')])
    expect(early.readReply((await early.answer).reply)).toMatchObject({ status: 'resend', resend_from: 1 })
    expect(await (await federation.sender(edge)).send([grant('bob')])).toEqual([{ status: 'applied' }])
    await expect.poll(depth).toBe(1)

    await direct({ id: LANE, sequence: 1 }, [grant('ann')])
    await expect.poll(depth).toBe(0)
    expect(await central.decisions()).toHaveLength(1)
  })

  it('drops for good what central cannot open or a stranger signed', async () => {
    const { federation, edge, depth } = await relaying()
    const send = await batchSenderThrough(federation, edge)
    const change = (sealedBatch) => ({
      ...sealedBatch,
      sealed: sealedBatch.sealed.with(50, sealedBatch.sealed[50] ^ 1),
    })
    const altered = await send({ id: LANE, sequence: 1 }, [grant('ann')], { change })
    expect(await altered.answer).toMatchObject({ outcome: 'final', reason: 'cannot_open' })
    const forged = await send({ id: LANE, sequence: 2 }, [grant('ann')], { as: 'mallory' })
    expect(await forged.answer).toMatchObject({ outcome: 'final', reason: 'unknown_key' })
    await expect.poll(depth).toBe(0)
  })

  it('gives a batch up after seven days, not counting a halt or a jump of the clock', async () => {
    const { federation, central, bundle, edge, depth } = await relaying()
    await central.stop()
    const send = await batchSenderThrough(federation, edge)
    const [now, spy] = [performance.now.bind(performance), vi.spyOn(performance, 'now')]
    onTestFinished(() => spy.mockRestore())
    let passed = 0
    spy.mockImplementation(() => now() + passed)
    const pass = (time) => {
      federation.now += time
      passed += time
    }
    await send({ id: LANE, sequence: 1 }, [grant('ann')])
    pass(DAY)
    await send({ id: LANE, sequence: 2 }, [grant('ann')])
    await federation.publish(edge, null)
    pass(30 * DAY)
    await federation.publish(edge, bundle)
    // By the wall clock alone, both batches would expire.
    federation.now += 8 * DAY
    pass(6.5 * DAY)
    await expect.poll(depth).toBe(1)
  })
})

describe('grants that wait at an edge which is stopped, and which nobody vouches for', () => {
  const answer = (identity, analytics, time) => ({
    identity,
    consent: { analytics },
    changed_at: instant(time),
  })

  it.for([
    ['less fast than the wait is long', 5 * MINUTE, 10 * MINUTE],
    ['an hour fast, after a short wait', HOUR, 10 * SECOND],
  ])('undo only what came before them, from a clock that is %s', async ([, lead, wait]) => {
    const { federation, central: first, edge, depth } = await relaying()
    const post = async (central, items) => (await federation.post(central, items)).outcomes
    const people = ['revokes', 'erased', 'returns', 'wavers']
    await post(first, [...people.map((each) => grant(each)), answer('returns', false, federation.now)])
    await first.stop()

    federation.now += MINUTE
    const there = federation.now + lead
    const { link, pack } = await batchStreamTo(federation, edge)
    const items = [answer('wavers', false, there - 1), ...people.map((each) => answer(each, true, there))]
    federation.now += lead
    const { sealedBatch } = await pack({ id: LANE, lowest: 1, sequence: 1 }, items, 'billing')
    federation.now -= lead
    link.deliver(sealedBatch, () => {}).catch(() => {})
    await expect.poll(depth).toBe(1)
    await edge.stop()

    federation.now += SECOND
    const central = await federation.central()
    await expect.poll(() => post(central, [answer('revokes', false, federation.now)])).toEqual(['applied'])
    await central.admin('/api/subjects/erase', 'POST', { identity: 'erased' })
    federation.now += wait
    const restarted = await federation.edge('edge', { peers: [central] })
    await expect.poll(() => depth(restarted)).toBe(0)
    const exported = await central.admin('/api/subjects/export', 'POST', { identity: 'erased' })
    expect(exported.error?.code).toBe('not_found')

    federation.now += HOUR
    const orders = people.map((each) => order(each, 'a'))
    expect(await post(central, orders)).toEqual(['consent_missing', 'erased', 'accepted', 'accepted'])
    const again = people.map((each) => answer(each, true, federation.now))
    expect(await post(central, again)).toEqual(Array(4).fill('applied'))
  })
})

describe('a sender', () => {
  it('strips personal fields before anything leaves it', async () => {
    const { federation, edge } = await relaying()
    const [sender, receive] = [await federation.sender(edge), vi.spyOn(edge.role, 'receive')]
    const sizeWith = async (fields) => {
      await sender.send([order('ann', 'a', 1, { fields })])
      return receive.mock.lastCall[1].sealed.length
    }
    expect(await sizeWith({ cents: 1, note: 'x'.repeat(200) })).toBe(await sizeWith({ cents: 1 }))
  })

  it('goes on through another node when its relay stops, and counts nothing twice', async () => {
    const { federation, central, edge, depth } = await relaying()
    const spare = await federation.edgeBeside('spare', central)
    await central.stop()
    const sender = await federation.sender([edge, spare])
    const results = Promise.all(TWO_ORDERS.map((items) => sender.send(items)))
    await expect.poll(depth).toBe(3)
    await edge.stop()
    const restarted = await federation.central()
    expect((await results).flat().map(outcomeOf)).toEqual(['applied', 'accepted', 'accepted'])

    const back = await federation.edge('edge', { peers: [restarted] })
    await expect.poll(() => depth(back)).toBe(0)
    expect(await restarted.decisions()).toHaveLength(1)
  })

  it('validates its batches afresh when their contract is rolled back on the way', async () => {
    const { federation, central, bundle, edge, depth } = await relaying()
    await federation.publish(
      edge,
      shopBundle((shop) => shop.rules.pop()),
    )
    await expect.poll(() => central.sequence()).toBe(2)
    await central.stop()
    const sender = await federation.sender(edge)
    const results = Promise.all(TWO_ORDERS.map((items) => sender.send(items)))
    await expect.poll(depth).toBe(3)
    await federation.publish(edge, bundle, { rollback: true })

    const restarted = await federation.central()
    expect((await results).flat().map(outcomeOf)).toEqual(['applied', 'accepted', 'accepted'])
    expect(await restarted.decisions()).toMatchObject([{ rule_id: 'R1', contract_id: bundle.id }])
  })

  it('keeps its events when no contract is in common, and gives up at once on a key that is not listed', async () => {
    const federation = await Federation.found()
    const edge = await federation.edge('edge', { founds: true })
    const patient = await federation.sender(edge, { patience: 1000 })
    expect(await patient.send([order('ann', 'a')])).toEqual(['unsent'])
    expect(patient.failure.answer).toBe('unknown')
    expect(edge.status().queue_depth).toBe(0)

    const stranger = await federation.sender(edge, { as: 'mallory' })
    expect(await stranger.send([grant('ann')])).toEqual(['unsent'])
    expect(stranger.failure).toMatchObject({ code: 'unknown_key', answer: 'no' })
  })
})
