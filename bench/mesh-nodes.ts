import { randomBytes } from 'node:crypto'
import { gossipsub, StrictNoSign, TopicValidatorResult } from '@libp2p/gossipsub'
import { identify } from '@libp2p/identify'
import type { Libp2p } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'
import { createLibp2p } from 'libp2p'
import { blake3 } from '#primitives'
import { connectionStack, type Transports } from '../dht/host/stack.ts'
import { Peer } from '../dht/peer.ts'
import type { Level } from '../dht/storage/level.ts'
import { RecordStore } from '../dht/storage/record-store.ts'
import type { Id } from '../protocols/canonical.ts'

// The two kinds of node that spread a pointer. They have the same connections, and the same record store
// verifies and writes for both.

export interface MeshNode {
  libp2p: Libp2p
  records: RecordStore
  publish(record: Uint8Array, artifacts: Uint8Array[]): Promise<unknown>
  /** Starts the node, and has it connect to its peers. */
  start(): Promise<void>
  stop(): Promise<void>
}

interface NodeInit {
  network: Id
  level: Level
  transports: Transports
  peers: Multiaddr[]
}

const LISTEN = ['/ip4/127.0.0.1/tcp/0']
const TOPIC = 'records'
const ignore = (): void => {}

async function pulseNode(init: NodeInit): Promise<MeshNode> {
  const peer = await Peer.create({
    ...init,
    seed: randomBytes(32),
    profile: 'edge',
    channels: [],
    listen: LISTEN,
    announce: [],
    reachableVia: [],
    circuitsFor: [],
    clock: Date.now,
    log: { debug: ignore, info: ignore, warn: ignore, error: ignore },
  })
  return {
    libp2p: peer.host.libp2p,
    records: peer.records,
    publish: (record, artifacts) => peer.publish({ record, artifacts }),
    start: () => peer.start(),
    stop: () => peer.stop(),
  }
}

/**
 * Gossipsub with its stock mesh, and otherwise at its fastest. It adds no signature to the record's own, and
 * forwards a record as soon as it is verified, before it is on disk.
 */
async function gossipsubNode({ network, level, transports, peers }: NodeInit): Promise<MeshNode> {
  const records = await RecordStore.open(level, network, Date.now)
  const pubsub = gossipsub({
    globalSignaturePolicy: StrictNoSign,
    msgIdFn: ({ data }) => blake3(data),
    batchPublish: true,
    // Telling neighbours not to send a message this short costs more than receiving it.
    idontwantMinDataSize: Infinity,
    // All nodes have one address.
    scoreParams: { IPColocationFactorWeight: 0 },
  })
  const libp2p = await createLibp2p({
    ...connectionStack(),
    start: false,
    transports,
    addresses: { listen: LISTEN },
    services: { identify: identify(), pubsub },
  })
  const isValid = (record: Uint8Array): boolean => records.take([record]).admissions[0]?.status === 'stored'
  libp2p.services.pubsub.topicValidators.set(TOPIC, (_, { data }) =>
    isValid(data) ? TopicValidatorResult.Accept : TopicValidatorResult.Reject,
  )
  return {
    libp2p,
    records,
    publish: async (record) => isValid(record) && libp2p.services.pubsub.publish(TOPIC, record),
    async start() {
      await libp2p.start()
      libp2p.services.pubsub.subscribe(TOPIC)
      await Promise.all(peers.map((peer) => libp2p.dial(peer)))
    },
    stop: async () => libp2p.stop(),
  }
}

/** With the protocols whose messages are counted. */
export const NODE_KINDS = {
  pulse: { create: pulseNode, protocols: /\/(push|feed|heads|records|nodes|kad)\/1$/ },
  gossipsub: { create: gossipsubNode, protocols: /^\/meshsub\// },
}
