import { once } from 'node:events'
import { readdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { PING_PROTOCOL } from '@libp2p/ping'
import { Key } from 'interface-datastore'
import { encode } from 'it-length-prefixed'
import { describe, expect, it, vi } from 'vitest'
import { MAX_ENTRIES, RecordDatastore } from '../../dht/kademlia/datastore.ts'
import { cidOf } from '../../dht/kademlia/keys.ts'
import { MAX_BYTES_IN_FLIGHT } from '../../dht/limits/memory-limiter.ts'
import { PUSH } from '../../dht/peers/record-pusher.ts'
import { MAX_NODE_RECORDS } from '../../dht/storage/node-directory.ts'
import { fromUtf8, KIB, MIB, toUtf8 } from '../../protocols/bytes.ts'
import { idOf } from '../../protocols/canonical.ts'
import {
  HEADS,
  headsOf,
  MAX_NODES_SHARED,
  NODES,
  PUBLISH,
  recordsIn,
} from '../../protocols/exchanges/records.ts'
import { readFrames, sendFrame } from '../../protocols/exchanges/wire.ts'
import { encodeRecord } from '../../protocols/records/signed.ts'
import { Ledger } from '../../protocols/trust/ledger.ts'
import { shopBundle } from '../support/bundles.ts'
import { Federation } from '../support/federation.ts'
import { mockPeer, never, nodeRecord } from '../support/mock-peers.ts'
import { ANCHORS, key, pointerAfter, SIGNERS, signedBy } from '../support/records.ts'

const [first, second] = [shopBundle(), shopBundle((shop) => shop.rules.pop())]
const times = (length, make) => Array.from({ length }, (_, index) => make(index))

function bytesOnDisk(dir) {
  const sizeOf = (name) => statSync(join(dir, name), { throwIfNoEntry: false })?.size ?? 0
  return readdirSync(dir, { recursive: true }).reduce((sum, name) => sum + sizeOf(name), 0)
}

/** The ways to misbehave, for a network whose first pointer is `pointer`. */
function misbehaviours({ network, first: genesis }, pointer) {
  const old = new Ledger(network)
  for (const record of [signedBy(genesis, ...ANCHORS), signedBy(pointer, ...SIGNERS)]) old.admit(record)
  const heads = () => headsOf(old)
  const lies = () => heads().map((head) => ({ ...head, height: 1e9, digest: idOf('lie'), forks: [1, 2, 3] }))
  const forged = encodeRecord(signedBy(pointerAfter(network, pointer, null), 'signer-1', 'mallory'))
  const noise = () => times(8, (index) => new Uint8Array(64 * KIB).fill(index))
  return {
    stale: { heads, records: (range) => recordsIn(old, range) },
    junk: { heads: lies, records: noise, artifacts: noise, nodes: () => [toUtf8('{}')] },
    forging: { heads: lies, records: () => [forged], artifacts: () => [...first.artifacts.values()] },
    replaying: { heads: lies, records: ({ chain }) => recordsIn(old, { chain, from: 1, to: 1 }) },
    stalling: { heads: lies, records: never, artifacts: never },
    silent: { heads: never, records: never, artifacts: never, nodes: never },
  }
}

async function founded() {
  const federation = await Federation.found()
  const honest = await federation.edge('honest', { founds: true })
  const pointer = await federation.publish(honest, first)
  return { federation, honest, pointer, ways: misbehaviours(federation, pointer) }
}

describe('a node among hostile peers', () => {
  it('reaches the current state through one honest peer, and stores nothing of theirs', async () => {
    const { federation, honest, ways } = await founded()
    await federation.publish(honest, second)
    const mocks = await Promise.all(
      Object.entries(ways).flatMap(([way, answers]) =>
        times(2, (n) => mockPeer(federation, way + n, answers)),
      ),
    )
    const node = await federation.edge('node', { peers: mocks })
    await expect.poll(() => [node.status().peers, node.sequence()]).toEqual([mocks.length, 1])

    await node.peer.host.libp2p.dial(honest.peer.host.libp2p.getMultiaddrs())
    await expect.poll(() => [node.sequence(), node.peer.artifacts.has(second.id)]).toEqual([2, true])
    await federation.publish(honest)
    await expect
      .poll(() => node.status().channels['pulse/main'])
      .toMatchObject({ monotonic_seq: 3, halt: true })
    expect(node.ledger.conflicts()).toEqual([])
    expect(Math.max(...mocks.map(({ asked }) => asked.records))).toBeLessThan(40)
    expect(bytesOnDisk(federation.dirOf('node'))).toBeLessThan(128 * KIB)
  })

  it('gets a bundle and passes a halt on while its requests to silent peers are still open', async () => {
    const { federation, honest, pointer, ways } = await founded()
    const node = await federation.edge('node', { founds: true })
    const mocks = await Promise.all(times(10, (n) => mockPeer(federation, `silent${n}`, ways.silent)))
    for (const mock of mocks) await mock.connect(node)
    await expect.poll(() => node.status().peers).toBe(mocks.length)
    await node.peer.records.admit([encodeRecord(signedBy(pointer, ...SIGNERS))])
    await expect.poll(() => mocks.every(({ asked }) => asked.artifacts === 1)).toBe(true)

    await honest.peer.host.libp2p.dial(node.peer.host.libp2p.getMultiaddrs())
    await expect.poll(() => node.peer.artifacts.has(first.id)).toBe(true)
    await federation.publish(node)
    await expect.poll(() => honest.sequence()).toBe(2)
    expect(federation.logs.filter(({ error }) => /no answer|no peer supplied/.test(error))).toEqual([])
  })

  it('tells a neighbour of a halt again when that neighbour breaks its feed', async () => {
    const { federation, honest } = await founded()
    const mock = await mockPeer(federation, 'breaking')
    const peer = await mock.connect(honest)
    await federation.publish(honest)
    const halts = () => mock.heard.filter((heads) => heads.some(({ height }) => height === 2)).length
    await expect.poll(halts).toBe(1)
    const [{ streams }] = mock.host.libp2p.getConnections(peer)
    streams.find(({ protocol }) => protocol === mock.host.protocol('feed')).abort(new Error('broken'))
    await expect.poll(halts).toBe(2)
  })

  it('ends the push link of a peer that pushes a forgery, and keeps nothing of it', async () => {
    const { federation, honest, ways } = await founded()
    const mock = await mockPeer(federation, 'forging')
    const stream = await mock.host.withStream(await mock.connect(honest), PUSH, async (opened) => opened)
    await sendFrame(stream, ways.forging.records()[0])
    await expect.poll(() => stream.status).toBe('reset')
    expect(honest.sequence()).toBe(1)
  })

  it('passes a pushed halt on without being asked, and announces it to a neighbour with no push link', async () => {
    const { federation, honest, pointer } = await founded()
    const [source, linked, unlinked] = await Promise.all(times(3, (n) => mockPeer(federation, `mock${n}`)))
    const linkFrom = async (mock) =>
      mock.host.withStream(await mock.connect(honest), PUSH, async (opened) => opened)
    const pushed = readFrames(await linkFrom(linked), MIB).next()
    await unlinked.connect(honest)
    const halt = encodeRecord(signedBy(pointerAfter(federation.network, pointer, null), ...SIGNERS))
    await sendFrame(await linkFrom(source), halt)

    expect(JSON.parse(fromUtf8((await pushed).value)).payload).toMatchObject({ monotonic_seq: 2, halt: true })
    await expect.poll(() => unlinked.heard.flat().some(({ height }) => height === 2)).toBe(true)
    expect(honest.status().channels['pulse/main']).toMatchObject({ halt: true })
  })

  it('pulls less and less often from a peer that keeps announcing junk', async () => {
    const { federation, honest, ways } = await founded()
    const mock = await mockPeer(federation, 'forging', ways.forging)
    const ask = mock.host.requester(await mock.connect(honest))
    for (let round = 0; round < 100; round++) await ask(HEADS, ways.forging.heads())
    await expect.poll(() => mock.asked.records).toBeGreaterThan(0)
    expect(mock.asked.records).toBeLessThan(100)
  })

  it('keeps its own record, its real peer and a small store through a flood of node records', async () => {
    const { federation, honest } = await founded()
    const node = await federation.edgeBeside('node', honest)
    const { records } = node.peer
    await expect.poll(() => records.wasReached(key('honest').publicKey)).toBe(true)
    await honest.stop()
    const mock = await mockPeer(federation, 'flood')
    const ask = mock.host.requester(await mock.connect(node))
    for (let sent = 0; sent < 1.25 * MAX_NODE_RECORDS; sent += MAX_NODES_SHARED) {
      await ask(
        NODES,
        times(MAX_NODES_SHARED, (n) => nodeRecord(federation.network, `sybil${sent + n}`)),
      )
    }
    const held = records.directory.all().map(({ payload }) => payload.key)
    expect(held).toHaveLength(MAX_NODE_RECORDS)
    expect(held).toEqual(expect.arrayContaining([key('node').publicKey, key('honest').publicKey]))
    expect(bytesOnDisk(federation.dirOf('node'))).toBeLessThan(2 * MIB)
  })

  it("shares node records however large a stranger's are, and puts none of those to the DHT", async () => {
    const { federation, honest } = await founded()
    const mock = await mockPeer(federation, 'wordy')
    const ask = mock.host.requester(await mock.connect(honest))
    // Each of these characters takes six bytes in JSON.
    const addresses = times(16, () => '\u0001'.repeat(190))
    const records = times(32, (n) => nodeRecord(federation.network, `wordy${n}`, addresses))
    await honest.peer.records.admit(records.slice(1))
    const put = vi.spyOn(honest.peer.republisher, 'put')
    await ask(PUBLISH, { record: records[0], artifacts: [] })
    expect([honest.peer.records.directory.all().length, put.mock.calls]).toEqual([33, []])

    const [own] = await ask(NODES, [])
    expect(JSON.parse(fromUtf8(own)).payload.key).toBe(key('honest').publicKey)
  })

  it('keeps a bounded number of provider records, none of them on its disk', async () => {
    const { federation, honest } = await founded()
    const mock = await mockPeer(federation, 'flood')
    const { libp2p } = mock.host
    const stream = await libp2p.dialProtocol(await mock.connect(honest), mock.host.protocol('kad'))
    // Kademlia's ADD_PROVIDER, written out so that thousands fit on one stream.
    const field = (tag, bytes) => [tag, bytes.length, ...bytes]
    const self = [
      ...field(0x0a, libp2p.peerId.toMultihash().bytes),
      ...field(0x12, libp2p.getMultiaddrs()[0].bytes),
    ]
    const cids = times(MAX_ENTRIES + 100, (n) => cidOf(idOf(n)))
    for (const { multihash } of cids) {
      stream.send(
        encode.single(Uint8Array.of(0x08, 2, ...field(0x12, multihash.bytes), ...field(0x4a, self))),
      )
    }
    const { providers } = honest.peer.host.dht
    const count = async (cid) => (await providers.getProviders(cid)).length
    await expect.poll(() => count(cids.at(-1)), { interval: 200 }).toBe(1)
    expect(await count(cids[0])).toBe(0)
    expect(bytesOnDisk(federation.dirOf('honest'))).toBeLessThan(128 * KIB)
  })

  it("keeps a bounded number of strangers' addresses, and those of its connections whatever comes", async () => {
    const { federation, honest } = await founded()
    const node = await federation.edgeBeside('node', honest)
    const { libp2p } = node.peer.host
    const { datastore } = libp2p.components
    expect(datastore).toBeInstanceOf(RecordDatastore)
    const keys = times(MAX_ENTRIES + 1, (n) => new Key(`/peers/stranger${n}`))
    for (const each of keys) await datastore.put(each, new Uint8Array(100))
    expect([await datastore.has(keys[0]), await datastore.has(keys.at(-1))]).toEqual([false, true])
    await expect(datastore.put(keys[0], new Uint8Array(MIB))).rejects.toThrow('too large')
    for (const { peer } of [node, honest])
      expect(await libp2p.peerStore.has(peer.host.libp2p.peerId)).toBe(true)
  })

  it('does not keep all that a ping sends and never reads back', async () => {
    const { federation, honest } = await founded()
    honest.peer.host.memoryLimiter.capacity = MIB
    const mock = await mockPeer(federation, 'pinger')
    const stream = await mock.host.libp2p.dialProtocol(await mock.connect(honest), PING_PROTOCOL)
    const [connection] = honest.peer.host.libp2p.getConnections(mock.host.libp2p.peerId)
    const echoing = () => connection.streams.find(({ protocol }) => protocol === PING_PROTOCOL)
    await expect.poll(echoing).toBeDefined()
    const closed = once(echoing(), 'close')
    stream.pause()
    for (let sent = 0; sent <= MIB; sent += 64 * KIB) stream.send(new Uint8Array(64 * KIB))
    expect(await closed).toMatchObject([{ error: { code: 'busy' } }])
  })

  it('drops the oldest unfinished requests once they reach its memory limit, and still serves a newcomer', async () => {
    const { federation, honest } = await founded()
    const mock = await mockPeer(federation, 'hoarder')
    const peer = await mock.connect(honest)
    const unfinished = encode.single(new Uint8Array(3 * MIB), { maxDataLength: 3 * MIB }).subarray(0, -1)
    const streams = []
    for (let size = 0; size < MAX_BYTES_IN_FLIGHT + 6 * MIB; size += 3 * MIB) {
      const stream = await mock.host.libp2p.dialProtocol(peer, mock.host.protocol('publish'))
      streams.push(stream)
      if (!stream.send(unfinished)) await stream.onDrain()
    }
    await expect.poll(() => streams[0].status).toBe('reset')
    expect(streams.at(-1).status).toBe('open')
    const late = await federation.edgeBeside('late', honest)
    expect(late.peer.artifacts.has(first.id)).toBe(true)
  })
})
