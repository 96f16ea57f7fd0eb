import type { PeerId, Stream } from '@libp2p/interface'
import { LRUCache } from 'lru-cache'
import { KIB } from '../../protocols/bytes.ts'
import { type Id, idOfBytes } from '../../protocols/canonical.ts'

import { messageOf, PulseError } from '../../protocols/errors.ts'
import { replier, withFrames } from '../../protocols/exchanges/wire.ts'
import { Bytes, parse } from '../../protocols/parse.ts'
import { encodeRecord } from '../../protocols/records/signed.ts'
import type { Log } from '../../protocols/runtime/log.ts'
import { MINUTE } from '../../protocols/time.ts'
import type { Host } from '../host/host.ts'
import type { RecordStore, StoredRecord } from '../storage/record-store.ts'

// A push link is a long-lived stream on which both ends send the records that they have just accepted. It is
// only a short cut: whatever it misses is announced and pulled.

export const PUSH = 'push'

/**
 * How many links a node opens. A graph in which each node picks two others at random is almost always
 * connected (Fenner and Frieze, 1982), and a record crosses it in about three messages a node.
 */
const CHOSEN_LINKS = 2
/** More records than this at once come from catching up, and are news to nobody else. */
const MAX_RECORDS_AT_ONCE = 4
const MAX_FRAME_BYTES = 16 * KIB
/** Leaves room for the CBOR head of the byte string. */
const MAX_PUSHED_BYTES = MAX_FRAME_BYTES - 3

interface Link {
  peer: string
  send(record: Uint8Array): void
}

/** Passes new records on to a few neighbours, without waiting to be asked. */
export class RecordPusher {
  readonly #links = new Set<Link>()
  /** The peers to which this node has opened a link, or is opening one. */
  readonly #chosen = new Set<string>()
  /** The peers whose link has lately failed or ended. */
  readonly #avoided = new LRUCache<string, true>({ max: 4096, ttl: MINUTE })
  /** For each recent record, by the hash of its bytes, the peers that have it. */
  readonly #holders = new LRUCache<Id, Set<string>>({ max: 64 })

  constructor(
    private readonly host: Host,
    private readonly records: RecordStore,
    private readonly candidates: () => PeerId[],
    private readonly log: Log,
  ) {}

  start(): Promise<void> {
    return this.host.handle(PUSH, (stream, peer) => this.#run(stream, `${peer}`))
  }

  onJoin(peer: PeerId): void {
    this.#avoided.delete(`${peer}`)
    this.chooseLinks()
  }

  /** Opens the links that are missing. */
  chooseLinks(): void {
    if (this.#chosen.size >= CHOSEN_LINKS || this.host.signal.aborted) return
    const taken = new Set([...this.#chosen, ...Array.from(this.#links, ({ peer }) => peer)])
    const free = this.candidates().filter((id) => !taken.has(`${id}`) && !this.#avoided.has(`${id}`))
    for (const id of free.slice(0, CHOSEN_LINKS - this.#chosen.size)) void this.#open(id)
  }

  /** Sends the records on every link whose peer may lack them. Returns false if they are not fit for that. */
  push(records: StoredRecord[]): boolean {
    if (this.#links.size === 0 || records.length === 0 || records.length > MAX_RECORDS_AT_ONCE) return false
    const encoded = records.map(encodeRecord)
    if (encoded.some(({ length }) => length > MAX_PUSHED_BYTES)) return false
    for (const bytes of encoded) {
      const id = idOfBytes(bytes)
      const holders = this.#holders.get(id) ?? new Set()
      this.#holders.set(id, holders)
      for (const { peer, send } of this.#links) {
        if (!holders.has(peer)) send(bytes)
        holders.add(peer)
      }
    }
    return true
  }

  async #open(id: PeerId): Promise<void> {
    const peer = `${id}`
    this.#chosen.add(peer)
    try {
      await this.#run(await this.host.withStream(id, PUSH, async (stream) => stream), peer)
    } catch (error) {
      this.log.debug({ peer, error: messageOf(error) }, 'a push link failed')
    }
    this.#chosen.delete(peer)
    this.#avoided.set(peer, true)
    this.chooseLinks()
  }

  async #run(stream: Stream, peer: string): Promise<void> {
    stream.maxWriteBufferLength = MAX_RECORDS_AT_ONCE * MAX_FRAME_BYTES
    const link = { peer, send: replier(stream) }
    this.#links.add(link)
    await withFrames(stream, MAX_FRAME_BYTES, async (frames) => {
      for await (const frame of frames) this.#receive(parse(Bytes, frame, 'a pushed record'), peer)
    }).finally(() => this.#links.delete(link))
  }

  /**
   * Throws if the record is refused, which ends the link. It does not wait for the disk, because libp2p
   * buffers everything that arrives while a reader waits.
   */
  #receive(bytes: Uint8Array, peer: string): void {
    const id = idOfBytes(bytes)
    if (this.#holders.get(id)?.add(peer)) return
    const { admissions, saved } = this.records.take([bytes])
    saved.catch((error) => this.log.debug({ error: messageOf(error) }, 'cannot store a pushed record'))
    const [admission] = admissions
    if (admission?.status === 'refused') throw new PulseError(admission.code, admission.message)
    this.#holders.set(id, new Set([peer]))
    // The record is verified, so it need not wait for this node's disk at every hop.
    if (admission?.status === 'stored' && admission.record.payload.type !== 'node')
      this.push([admission.record])
  }
}
