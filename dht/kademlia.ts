import { NotFoundError, type PeerInfo } from '@libp2p/interface'
import { type KadDHT, kadDHT, passthroughMapper } from '@libp2p/kad-dht'
import { Libp2pRecord } from '@libp2p/record'
import { MemoryDatastore } from 'datastore-core/memory'
import type { Key } from 'interface-datastore'
import { LRUCache } from 'lru-cache'
import { base32 } from 'multiformats/bases/base32'
import { fromUtf8, toUtf8 } from '../protocols/bytes.ts'
import type { Id } from '../protocols/canonical.ts'
import { PulseError } from '../protocols/errors.ts'
import { parseJson } from '../protocols/parse.ts'
import { AnyRecord, positionOf } from '../protocols/records/any.ts'
import { encodeRecord } from '../protocols/records/signed.ts'
import type { Clock } from '../protocols/time.ts'
import { cidOf, keysFor, NAMESPACES, recordAt } from './dht-keys.ts'
import type { Held, RecordStore } from './record-store.ts'

// Kademlia finds things; it does not keep them. kad-dht overwrites a value without asking the selector
// and forgets it after two days, so its datastore is a view of the record store.

const RECORD_PREFIX = '/dht/record/'
const PROVIDER_PREFIX = '/dht/provider/'
const MAX_PROVIDER_RECORDS = 4096
const MAX_STREAMS = 512

export class RecordDatastore extends MemoryDatastore {
  readonly #providers = new LRUCache<string, Key>({
    max: MAX_PROVIDER_RECORDS,
    dispose: (key, _, reason) => {
      if (reason === 'evict') void this.delete(key)
    },
  })

  constructor(
    private readonly records: RecordStore,
    private readonly clock: Clock,
  ) {
    super()
  }

  override async put(key: Key, value: Uint8Array): Promise<Key> {
    const name = key.toString()
    if (name.startsWith(PROVIDER_PREFIX)) this.#providers.set(name, key)
    if (!name.startsWith(RECORD_PREFIX)) return super.put(key, value)

    const [admission] = await this.records.admit([Libp2pRecord.deserialize(value).value])
    if (admission?.status === 'refused') throw new PulseError(admission.code, admission.message)
    return key
  }

  override async get(key: Key): Promise<Uint8Array> {
    const name = key.toString()
    if (!name.startsWith(RECORD_PREFIX)) return super.get(key)

    const dhtKey = base32.baseDecode(name.slice(RECORD_PREFIX.length))
    const record = recordAt(this.records, fromUtf8(dhtKey), this.clock())
    if (!record) throw new NotFoundError()
    // kad-dht compares this time with the real one, and drops what looks two days old.
    return new Libp2pRecord(dhtKey, encodeRecord(record), new Date()).serialize()
  }
}

function rank(value: Uint8Array): number {
  const { payload } = parseJson(AnyRecord, value, 'the record')
  return payload.type === 'node' ? Date.parse(payload.issued_at) : positionOf(payload)
}

export function kademlia(protocol: string, records: RecordStore, serves: boolean): ReturnType<typeof kadDHT> {
  const validate = async (key: Uint8Array, value: Uint8Array): Promise<void> => {
    const admission = records.judge(value)
    if (admission.status === 'refused') throw new PulseError(admission.code, admission.message)
    if (!keysFor(admission.record.payload).includes(fromUtf8(key))) {
      throw new PulseError('malformed', 'the record does not belong under this key')
    }
  }
  const select = (_key: Uint8Array, values: Uint8Array[]): number => {
    const ranks = values.map(rank)
    return ranks.indexOf(Math.max(...ranks))
  }
  return kadDHT({
    protocol,
    // The defaults suit the public IPFS network: they drop private addresses, and a lone node waits.
    clientMode: !serves,
    peerInfoMapper: passthroughMapper,
    allowQueryWithZeroPeers: true,
    maxInboundStreams: MAX_STREAMS,
    maxOutboundStreams: MAX_STREAMS,
    validators: Object.fromEntries(NAMESPACES.map((name) => [name, validate])),
    selectors: Object.fromEntries(NAMESPACES.map((name) => [name, select])),
  })
}

/** Returns how many peers stored it. kad-dht's `put` resolves even when none did. */
export async function putRecord(dht: KadDHT, record: Held, signal: AbortSignal): Promise<number> {
  const peers = new Set<string>()
  for (const key of keysFor(record.payload)) {
    for await (const event of dht.put(toUtf8(key), encodeRecord(record), { signal })) {
      if (event.name === 'PEER_RESPONSE' && event.messageName === 'PUT_VALUE')
        peers.add(event.from.toString())
    }
  }
  return peers.size
}

/** Offers every answer for a key to the record store, which picks among them. */
export async function lookUp(
  dht: KadDHT,
  records: RecordStore,
  key: string,
  signal: AbortSignal,
): Promise<void> {
  try {
    for await (const event of dht.get(toUtf8(key), { signal })) {
      if (event.name === 'PEER_RESPONSE' && event.record) await records.admit([event.record.value])
    }
  } catch (error) {
    // Raised after all answers are in, when a stale peer refuses to be corrected.
    if ((error as Error).name !== 'QueryError') throw error
  }
}

export async function provide(dht: KadDHT, id: Id, signal: AbortSignal): Promise<void> {
  for await (const _ of dht.provide(cidOf(id), { signal }));
}

export async function* providersOf(dht: KadDHT, id: Id, signal: AbortSignal): AsyncGenerator<PeerInfo> {
  for await (const event of dht.findProviders(cidOf(id), { signal })) {
    if (event.name === 'PROVIDER') yield* event.providers
  }
}
