import { randomBytes } from 'node:crypto'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { start, stop } from '@libp2p/interface'
import { type KadDHT, type KadDHTComponents, kadDHT, passthroughMapper } from '@libp2p/kad-dht'
import { tcp } from '@libp2p/tcp'
import { MemoryDatastore } from 'datastore-core/memory'
import { openStore } from '../daemon/node.ts'
import { Peer } from '../dht/peer.ts'
import type { Id } from '../protocols/canonical.ts'
import { pause, SECOND } from '../protocols/time.ts'

export interface Member {
  peer: Peer
  /** A stock kad-dht on the same connections, with a protocol and a datastore of its own. */
  stock: KadDHT
  /** How many streams it has opened, by the name of the exchange. Each carries a request and its answer. */
  requests: Map<string, number>
  stop(): Promise<void>
}

const ignore = (): void => {}

function stockDht({ host }: Peer): KadDHT {
  const { components } = host.libp2p as unknown as { components: KadDHTComponents }
  const datastore = new MemoryDatastore()
  return kadDHT({
    protocol: '/bench/stock/1',
    clientMode: false,
    peerInfoMapper: passthroughMapper,
    validators: { pointer: async () => {} },
    selectors: { pointer: () => 0 },
  })(
    new Proxy(components, {
      get: (all, name) => (name === 'datastore' ? datastore : Reflect.get(all, name)),
    }),
  )
}

function countRequests({ host }: Peer): Map<string, number> {
  const requests = new Map<string, number>()
  host.libp2p.use((stream, connection, next) => {
    const name = stream.protocol.split('/').at(-2) ?? ''
    if (stream.direction === 'outbound') requests.set(name, (requests.get(name) ?? 0) + 1)
    next(stream, connection)
  })
  return requests
}

/** A node's whole peer, with its store on disk, listening on loopback. It is given one other node at most. */
export async function startMember(network: Id, known: Member | undefined): Promise<Member> {
  const dir = await mkdtemp(join(tmpdir(), 'pulse-bench-'))
  const level = await openStore(dir)
  const peer = await Peer.create({
    network,
    level,
    seed: randomBytes(32),
    profile: 'edge',
    channels: [],
    transports: [tcp()],
    listen: ['/ip4/127.0.0.1/tcp/0'],
    announce: [],
    peers: known?.peer.host.libp2p.getMultiaddrs() ?? [],
    reachableVia: [],
    circuitsFor: [],
    clock: Date.now,
    log: { debug: ignore, info: ignore, warn: ignore, error: ignore },
  })
  const [stock, requests] = [stockDht(peer), countRequests(peer)]
  await start(stock)
  await peer.start()
  return {
    peer,
    stock,
    requests,
    async stop() {
      await Promise.all([stop(stock), peer.stop()])
      await level.close()
      await rm(dir, { recursive: true })
    },
  }
}

export const requestsOf = ({ requests }: Member, names: string[]): number =>
  names.reduce((sum, name) => sum + (requests.get(name) ?? 0), 0)

/** Resolves once no member has made one of the named requests for `span`, or after `limit`. */
export async function quiet(
  members: Member[],
  names: string[],
  span: number,
  limit = 10 * SECOND,
): Promise<void> {
  const total = (): number => members.reduce((sum, member) => sum + requestsOf(member, names), 0)
  const end = performance.now() + limit
  for (let before = -1; before !== total() && performance.now() < end; ) {
    before = total()
    await pause(span)
  }
}
