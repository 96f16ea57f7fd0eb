import { expect, it, onTestFinished, vi } from 'vitest'
import { RESPONSE_TIMEOUT } from '../../client/core/sending/central-connection.ts'
import { federationTransport } from '../../client/federation/transport.ts'
import { transports } from '../../dht/transports/node.ts'
import { unsignedResponse } from '../../protocols/exchanges/delivery.ts'
import { appBundle, ordersOf, withClients } from '../support/clients.ts'
import { never } from '../support/mock-peers.ts'
import { filesHolding } from '../support/processes.ts'
import { distantEdge } from '../support/proxy.ts'

const through = ({ address }, options) => ({
  transport: federationTransport({ peers: [address], transports: transports() }),
  ...options,
})

function buy(client, ...amounts) {
  for (const cents of amounts) client.emit('shop.order', { cents }, { event_id: `receipt-no-${cents}` })
}

async function drained(client) {
  await expect.poll(async () => (await client.flush({ timeout: 30_000 })).waiting).toBe(0)
}

/** Notes the waits for an answer that begin from now on. The function that it returns has them run out. */
function silences() {
  const [set, clear] = ['setTimeout', 'clearTimeout'].map((name) => vi.spyOn(globalThis, name))
  const restore = () => {
    for (const spy of [set, clear]) spy.mockRestore()
  }
  onTestFinished(restore)
  return () => {
    const cleared = new Set(clear.mock.calls.flat())
    const timers = set.mock.calls.map(([end, delay], at) => ({
      end,
      delay,
      timer: set.mock.results[at].value,
    }))
    restore()
    for (const { end, delay, timer } of timers) if (delay === RESPONSE_TIMEOUT && !cleared.has(timer)) end()
  }
}

it('scenario 22: the fastest of three edges freezes in mid-stream, the next dies, and each event counts once and in order', async () => {
  const { federation, central, member } = await withClients()
  const edges = await Promise.all(
    Object.entries({ near: 0, middle: 40, far: 90 }).map(([name, delay]) =>
      distantEdge(federation, name, central, delay),
    ),
  )
  const [near, middle, far] = edges
  await expect.poll(() => far.peer.records.directory.all().length).toBe(4)
  const carried = []
  const thaw = Promise.withResolvers()
  let [late, isBuying] = [undefined, false]
  for (const edge of edges) {
    const { receive } = edge.role
    edge.role.receive = async (...args) => {
      carried.push(edge.name)
      const count = carried.filter((name) => name === edge.name).length
      // The client has now made its last selection that depends on the round-trip time.
      if (edge === middle) middle.proxy.delay = far.proxy.delay = 0
      if (edge === near && count === 2 && isBuying) {
        near.proxy.isFrozen = true
        late = thaw.promise.then(() => receive(...args))
        return late
      }
      const answer = await receive(...args)
      // Central has the batch, and the client will never hear so.
      if (edge === middle && count === 2) return middle.stop().then(never)
      return answer
    }
  }
  const ann = await member('ann', through(far, { maxBatchSize: 2 }))
  const banners = []
  ann.onAction('banner', ({ params }) => banners.push(params.banner_id))
  await drained(ann)
  expect(new Set(carried.splice(0))).toEqual(new Set(['near']))

  isBuying = true
  buy(ann, 1, 2, 3, 4, 5, 6, 7, 8)
  await drained(ann)
  expect([...new Set(carried)]).toEqual(['near', 'middle', 'far'])
  thaw.resolve()
  expect(await late).toMatchObject({ outcome: 'final' })

  expect(await ordersOf(ann)).toEqual([1, 2, 3, 4, 5, 6, 7, 8])
  expect(ann.status()).toMatchObject({ delivered: 8, dropped: {} })
  await expect.poll(() => banners).toEqual(['R1'])
  expect(await central.decisions()).toHaveLength(1)
})

it('a relay that drops, alters, replays or falsely acknowledges, or serves an old pointer, costs only its place', async () => {
  const { federation, central, member } = await withClients()
  const [relay, honest] = await Promise.all([
    distantEdge(federation, 'relay', central, 0),
    distantEdge(federation, 'honest', central, 30),
  ])
  await expect.poll(() => relay.peer.records.directory.all().length).toBe(3)
  const { receive, call } = relay.role
  const seen = new Map()
  const misdeeds = {
    drops: never,
    alters: (sender, sealedBatch, ...rest) =>
      receive(
        sender,
        { ...sealedBatch, sealed: sealedBatch.sealed.with(50, sealedBatch.sealed[50] ^ 1) },
        ...rest,
      ),
    async replays(sender, sealedBatch, ...rest) {
      for (const lane of ['1', '2']) await receive(sender, { ...sealedBatch, lane: lane.repeat(32) }, ...rest)
      return seen.get(sender)
    },
    'says queued': (_sender, _sealedBatch, onQueued) => onQueued() ?? never(),
    'says done': async () => unsignedResponse('final'),
    'says later': async () => unsignedResponse('later', 'queue_full'),
  }
  relay.role.receive = async (sender, ...rest) => seen.set(sender, await receive(sender, ...rest)).get(sender)
  const people = []
  for (const name of [...Object.keys(misdeeds), 'swallows calls']) {
    const client = await member(`${name}@example.org`, through(relay))
    const person = { client, sender: [...seen.keys()][people.length], misdeed: misdeeds[name], banners: [] }
    client.onAction('banner', ({ decision_id }) => person.banners.push(decision_id))
    people.push(person)
  }
  expect(seen.size).toBe(people.length)

  // Every client has chosen the relay.
  honest.proxy.delay = 0
  const asker = people.pop().client
  const wronged = new Set()
  relay.role.call = () => wronged.add(asker) && never()
  relay.role.receive = (sender, ...rest) => {
    const { client, misdeed } = people.find((each) => each.sender === sender)
    wronged.add(client)
    return misdeed(sender, ...rest)
  }
  const runOut = silences()
  for (const { client } of people) buy(client, 101, 102, 103)
  await Promise.all([
    expect(asker.export()).rejects.toThrow('no answer'),
    ...people.map(({ client }) => drained(client)),
    vi.waitUntil(() => wronged.size > people.length, { timeout: 30_000 }).then(runOut),
  ])
  expect(await ordersOf(asker)).toEqual([])
  for (const { client, banners } of people) {
    expect([await ordersOf(client), client.drops]).toEqual([[101, 102, 103], []])
    await expect.poll(() => banners.length).toBe(1)
  }
  const decisions = await central.decisions()
  const subjects = decisions.map(({ subject_id }) => subject_id)
  expect(people.flatMap(({ banners }) => banners).sort()).toEqual(
    decisions.map(({ decision_id }) => decision_id),
  )
  await Promise.all([asker, ...people.map(({ client }) => client)].map((client) => client.shutdown()))

  Object.assign(relay.role, { receive, call })
  honest.proxy.delay = 30
  vi.spyOn(relay.peer.records, 'take').mockReturnValue({ admissions: [], saved: Promise.resolve() })
  const next = appBundle((shop) => {
    shop.events.order.fields.coupon = { type: 'string', pii: false, required: false }
  })
  await federation.publish(central, next)
  await expect.poll(() => honest.sequence()).toBe(2)
  const newcomer = await member('newcomer@example.org', through(relay))
  await expect.poll(() => newcomer.stored()).toContain(next.id)
  await drained(newcomer)
  newcomer.emit('shop.order', { cents: 104, coupon: 'spring' })
  await drained(newcomer)
  expect([await ordersOf(newcomer), relay.sequence()]).toEqual([[104], 1])

  const logs = JSON.stringify(federation.logs.filter(({ node }) => node !== 'central'))
  for (const secret of ['example.org', 'receipt-no-', ...subjects]) {
    const files = ['relay', 'honest'].flatMap((name) => filesHolding(federation.dirOf(name), secret))
    expect([secret, files, logs.includes(secret)]).toEqual([secret, [], false])
  }
})

it('scenario 23: a revocation passes queued batches and a halt, and a rollback leaves no queue stuck', async () => {
  const { federation, central, member, service } = await withClients()
  const first = appBundle()
  const edge = await federation.edgeBeside('edge', central)
  await federation.publish(
    central,
    appBundle((shop) => shop.rules.pop()),
  )
  await expect.poll(() => [edge.sequence(), edge.problems()]).toEqual([2, []])
  const [ann, bob] = [await member('ann', through(edge)), await member('bob', through(edge))]
  const backend = service(through(edge))

  await central.stop()
  for (const client of [ann, bob]) {
    buy(client, 1, 2)
    void client.flush()
  }
  await expect.poll(() => edge.status().queue_depth).toBe(2)
  await federation.publish(edge, null)
  const restarted = await federation.central({ peers: [edge] })
  await expect.poll(() => restarted.status().channels['pulse/main'].halt).toBe(true)

  await ann.setConsent({ analytics: false })
  const consentOfAnn = () => backend.export('ann').then(({ consent }) => consent.purposes.analytics)
  await expect.poll(consentOfAnn, { interval: 250 }).toBe(false)
  expect([edge.status().queue_depth >= 2, await ordersOf(backend, 'bob')]).toEqual([true, []])

  await federation.publish(edge, first, { rollback: true })
  await Promise.all([ann, bob].map(drained))
  await expect.poll(() => edge.status().queue_depth).toBe(0)
  expect([await ordersOf(backend, 'ann'), await ordersOf(backend, 'bob')]).toEqual([[], [1, 2]])
  expect(await restarted.decisions()).toMatchObject([{ rule_id: 'R1', contract_id: first.id }])
})
