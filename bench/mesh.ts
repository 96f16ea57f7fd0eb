import '../cli/program/polyfills.ts'
import assert from 'node:assert/strict'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import type { Multiaddr } from '@multiformats/multiaddr'
import { openStore } from '../daemon/storage/store.ts'
import type { Transports } from '../dht/host/stack.ts'
import { type Level, LevelTable } from '../dht/storage/level.ts'
import { transports } from '../dht/transports/node.ts'
import type { Id } from '../protocols/canonical.ts'
import { MAIN_CHANNEL } from '../protocols/records/registry.ts'
import { pause, SECOND } from '../protocols/time.ts'
import { type MeshNode, NODE_KINDS } from './mesh-nodes.ts'
import { mean, Traffic } from './traffic.ts'

// A process that runs all the nodes of one side, each with its store on disk and a TCP port on loopback. The
// other side has a process of its own, so that neither pays for the other's timers and garbage.

export interface Founding {
  network: Id
  registry: Uint8Array
  /** Each node's neighbours, by index. */
  graph: number[][]
}

export interface Spreading {
  /** The nodes from this index on are to be running. */
  firstRunning: number
  publisher: number
  id: Id
  record: Uint8Array
  artifacts: Uint8Array[]
}

export interface Outcome {
  took: number
  figures: Record<string, number>
}

const MAX_NEIGHBOURS = 16

const kind = NODE_KINDS[process.argv[2] as keyof typeof NODE_KINDS]
const traffic = new Traffic(kind.protocols)
const dir = await mkdtemp(join(tmpdir(), 'pulse-bench-'))
const nodes: (MeshNode & { level: Level })[] = []

const socketOf = (address: Multiaddr): string => `${address}`.replace(/\/p2p\/.*/, '')

/** A firewall. Without it, Pulse's DHT would connect each node to many more than its neighbours. */
const onlyTo = (allowed: () => Multiaddr[]): Transports =>
  transports().map((create) => (components) => {
    const transport = create(components)
    const dialFilter = transport.dialFilter.bind(transport)
    transport.dialFilter = (addresses) =>
      dialFilter(addresses.filter((address) => allowed().map(socketOf).includes(socketOf(address))))
    return transport
  })

async function found({ network, registry, graph }: Founding): Promise<void> {
  const addresses: Multiaddr[][] = []
  for (const [index, neighbours] of graph.entries()) {
    const allowed = (): Multiaddr[] => neighbours.flatMap((other) => addresses[other] ?? [])
    const level = await openStore(join(dir, `${index}`))
    const node = await kind.create({ network, level, transports: onlyTo(allowed), peers: allowed() })
    await node.records.admit([registry])
    traffic.watch(node.libp2p)
    await node.start()
    while (node.libp2p.getPeers().length < allowed().length) await pause(5)
    addresses.push(node.libp2p.getMultiaddrs())
    nodes.push({ ...node, level })
  }
  await traffic.quiet(1.5 * SECOND, 60 * SECOND)
}

/** The record store tells its listeners once it has written. */
function inForce({ records }: MeshNode, id: Id): Promise<void> {
  return new Promise((resolve, reject) => {
    const late = setTimeout(() => reject(new Error('a node did not get the pointer')), 30 * SECOND)
    const unsubscribe = records.subscribe(() => {
      if (records.ledger.channel(MAIN_CHANNEL, Date.now()).inForce?.id !== id) return
      clearTimeout(late)
      unsubscribe()
      resolve()
    })
  })
}

async function spread({ firstRunning, publisher, id, record, artifacts }: Spreading): Promise<Outcome> {
  const leaving = nodes.slice(0, firstRunning).filter(({ libp2p }) => libp2p.status === 'started')
  await Promise.all(leaving.map((node) => node.stop()))
  if (leaving.length > 0) await pause(2 * SECOND)

  const running = nodes.slice(firstRunning)
  const arrivals = running.map((node) => inForce(node, id))
  const [sent, began] = [traffic.since(running.map(({ libp2p }) => libp2p)), performance.now()]
  await Promise.all([nodes[publisher]?.publish(record, artifacts), ...arrivals])
  const took = performance.now() - began

  for (const { level } of running) assert(await new LevelTable(level, 'records').get(`2/${id}`))
  const neighbours = running.map(({ libp2p }) => libp2p.getPeers().length)
  assert(Math.max(...neighbours) <= MAX_NEIGHBOURS, `a node has ${Math.max(...neighbours)} neighbours`)
  // Announcements, gossip and the publisher's DHT put follow within a second or so, and count too.
  await pause(1.2 * SECOND - took)
  await traffic.quiet(SECOND / 4, 2 * SECOND)
  return { took, figures: { ...sent('messages'), neighbours_mean: mean(neighbours) } }
}

process.on('disconnect', () => rm(dir, { recursive: true, maxRetries: 3 }).finally(() => process.exit()))
process.on('message', async (order: Founding | Spreading) => {
  process.send?.('graph' in order ? await found(order).then(() => ({})) : await spread(order))
})
process.send?.({})
