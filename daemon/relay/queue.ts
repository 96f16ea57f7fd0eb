import { crc32 } from 'node:zlib'
import * as z from 'zod'
import { encodeCbor } from '#primitives'
import type { RemotePeer } from '../../dht/limits/address-groups.ts'
import { isWithinFairShare } from '../../dht/limits/fair-share-limiter.ts'
import {
  isCorruption,
  type Level,
  type LevelOperation,
  LevelTable,
  sortable,
} from '../../dht/storage/level.ts'
import { KIB, MIB } from '../../protocols/bytes.ts'
import { decodeCbor } from '../../protocols/cbor.ts'
import { type BatchResponse, SealedBatch } from '../../protocols/exchanges/delivery.ts'
import { parse } from '../../protocols/parse.ts'
import { SECOND } from '../../protocols/time.ts'
import { PRIORITIES, type Priority } from '../role.ts'
import { FairQueue } from './fair-queue.ts'
import { QueueIndex } from './queue-index.ts'

/** This is charged to the quota on top of each batch's size, so that tiny batches cannot fill the memory. */
const OVERHEAD = 1024
/**
 * One damaged sector loses everything that was written together, so a write holds at most this much, or a
 * single batch.
 */
const WRITE_BYTES = 64 * KIB
/** New batches stay in memory too, up to this much, so that forwarding them at once needs no read. */
const UNREAD_BYTES = 8 * MIB
/**
 * Deletions gather for this long, because each write that has one costs a flush of the index. A crash meanwhile
 * only sends central some duplicates.
 */
const DELETION_DELAY = SECOND / 10
/** After a start, a sender that is still running has this long to resend a lost batch. */
const RESEND_GRACE = 5 * SECOND

const Stored = z.strictObject({
  queued_at: z.number(),
  /** The node's running time when the batch was queued. */
  running_time: z.number(),
  priority: z.enum(PRIORITIES),
  /** The batch. Existing queues store it under this key. */
  parcel: SealedBatch,
})
type Stored = z.infer<typeof Stored>

/** The in-memory metadata of a batch that is on disk. */
export interface QueueEntry {
  readonly key: string
  /** The sender's address group. Addresses are not stored, so after a restart this is the sender's peer id. */
  readonly addressGroup: string
  readonly sequence: number
  readonly channel: string
  readonly passesHalt: boolean
  readonly priority: Priority
  readonly size: number
  readonly queuedAt: number
  readonly runningTime: number
  /** Passes a response to the sender, if it is still connected. */
  readonly respond: (response: BatchResponse) => void
}

const keyOf = (partition: string, sequence: number): string => `${partition}/${sortable(sequence)}`
const partitionOf = (key: string): string => key.slice(0, key.lastIndexOf('/'))
const senderOf = (key: string): string => key.slice(0, key.indexOf('/'))

function entryFor(
  key: string,
  addressGroup: string,
  { parcel: batch, priority, queued_at: queuedAt, running_time: runningTime }: Stored,
  respond: QueueEntry['respond'],
): QueueEntry {
  const { sequence, channel, contract_id, sealed } = batch
  const size = sealed.length + OVERHEAD
  return {
    key,
    addressGroup,
    sequence,
    channel,
    passesHalt: contract_id === null,
    priority,
    size,
    queuedAt,
    runningTime,
    respond,
  }
}

/** Decodes a stored batch. Returns undefined if it is corrupt. */
function decode(index: QueueIndex, key: string, bytes: Uint8Array): Stored | undefined {
  try {
    const stored = parse(Stored, decodeCbor(bytes), `the queued batch ${key}`)
    const { lane: streamId, sequence } = stored.parcel
    return key === keyOf(`${senderOf(key)}/${streamId}`, sequence) && index.isIntact(key, bytes)
      ? stored
      : undefined
  } catch (error) {
    // A batch that matches its checksum is not corrupt. A newer release may have written it, so it must not
    // be deleted.
    if (index.matches(key, bytes)) throw error
    return undefined
  }
}

/** The on-disk queue of sealed batches. Each stream of each sender is a partition, ordered by sequence. */
export class RelayQueue {
  readonly partitions = new Map<string, QueueEntry[]>()
  readonly fairQueue = new FairQueue()
  readonly #entries = new Map<string, QueueEntry>()
  /** The queued bytes by sender and by address group, including batches that are still being written. */
  readonly #bySender = new Map<string, number>()
  readonly #byPriority = { high: 0, normal: 0, low: 0 }
  /** The queued bytes, including batches that are still being written. */
  #used = 0
  readonly #unread = new Map<QueueEntry, SealedBatch>()
  #unreadBytes = 0
  /** The keys that wait to be deleted from the disk. */
  #deletions: { keys: Set<string>; timer: NodeJS.Timeout; done: PromiseWithResolvers<void> } | undefined
  #next: { changes: LevelOperation[]; bytes: number; written: Promise<void> } | undefined
  #writing: Promise<unknown> = Promise.resolve()
  readonly #openedAt = performance.now()

  private constructor(
    private readonly table: LevelTable,
    private readonly index: QueueIndex,
    private readonly quota: number,
    private readonly onLoss: (keys: string[]) => Promise<void> = async () => {},
  ) {}

  /**
   * Opens the queue. `onLoss` receives the keys of the batches that the store has lost, before they are
   * forgotten.
   */
  static async open(
    level: Level,
    quota: number,
    { dir, onLoss }: { dir: string; onLoss(keys: string[]): Promise<void> },
  ): Promise<RelayQueue> {
    const queue = new RelayQueue(new LevelTable(level, 'queue'), await QueueIndex.read(dir), quota, onLoss)
    const { lost, unreadable } = await queue.#load()
    if (lost.length > 0) await onLoss(lost)
    if (unreadable.length > 0) await queue.table.write(unreadable.map((key) => ({ type: 'del', key })))
    await queue.index.save()
    return queue
  }

  /** Returns the keys that `open` would report as lost, without changing anything. */
  static async findLosses(level: Level, dir: string): Promise<string[]> {
    return (await new RelayQueue(new LevelTable(level, 'queue'), await QueueIndex.read(dir), 0).#load()).lost
  }

  async #load(): Promise<{ lost: string[]; unreadable: string[] }> {
    const [held, unreadable] = [new Map<string, number>(), [] as string[]]
    for await (const [key, bytes] of this.table.entries()) {
      const stored = decode(this.index, key, bytes)
      if (!stored) {
        unreadable.push(key)
        continue
      }
      const entry = entryFor(key, senderOf(key), stored, () => {})
      held.set(key, crc32(bytes))
      this.#charge(entry, 1)
      this.#insert(entry)
    }
    return {
      lost: this.index.reconcile(held, unreadable, (key) => this.partitions.has(partitionOf(key))),
      unreadable,
    }
  }

  get depth(): number {
    return this.#entries.size
  }

  get bytes(): number {
    return this.#used
  }

  bytesOf(sender: string): number {
    return this.#bySender.get(sender) ?? 0
  }

  /** The priorities of which something is queued, highest first. */
  get priorities(): Priority[] {
    return PRIORITIES.filter((priority) => this.#byPriority[priority] > 0)
  }

  /**
   * Adds a batch, replacing any earlier copy. Resolves with its partition once it is on disk, or with the
   * reason why there is no room. A partition's name includes its sender, so no sender can replace another's
   * batch.
   */
  async add(
    { peer, addressGroup }: RemotePeer,
    stored: Stored,
    respond: QueueEntry['respond'],
  ): Promise<{ partition: string } | 'full' | 'crowded'> {
    const key = keyOf(`${peer}/${stored.parcel.lane}`, stored.parcel.sequence)
    const entry = entryFor(key, addressGroup, stored, respond)
    const old = this.#entries.get(key)
    const growth = entry.size - (old?.size ?? 0)
    const free = this.quota - this.#used - growth
    if (free < 0) return 'full'
    if (growth > 0 && !isWithinFairShare(this.bytesOf(addressGroup), free)) return 'crowded'

    this.#charge(entry, 1)
    // The old copy is forgotten now. Otherwise a response to it could delete the new copy from the disk.
    if (old) this.#forget(old)
    this.#deletions?.keys.delete(key)
    try {
      await this.#write({ type: 'put', key, value: encodeCbor(stored) })
    } catch (error) {
      this.#charge(entry, -1)
      if (old) this.#charge(old, 1)
      if (old) this.#insert(old)
      throw error
    }
    this.#insert(entry)
    if (this.#unreadBytes + entry.size <= UNREAD_BYTES) {
      this.#unread.set(entry, stored.parcel)
      this.#unreadBytes += entry.size
    }
    return { partition: partitionOf(key) }
  }

  /**
   * Reads a batch. Returns undefined if the entry has left the queue. A batch that is missing or corrupt on
   * disk is reported as lost and removed.
   */
  async read(entry: QueueEntry): Promise<SealedBatch | undefined> {
    const batch = this.#takeUnread(entry) ?? (await this.#readStored(entry))
    if (!batch) return undefined
    let from = entry.sequence
    while (this.index.isLost(keyOf(partitionOf(entry.key), from - 1))) from--
    // The batch names the lost batches just before it, because central would otherwise wait for them for
    // ever.
    const skips = from < entry.sequence && performance.now() - this.#openedAt > RESEND_GRACE
    return skips ? { ...batch, lost_from: from } : batch
  }

  /** Removes an entry at once, unless a newer copy has replaced it. Resolves when it is off the disk. */
  async remove(entry: QueueEntry): Promise<void> {
    if (this.#entries.get(entry.key) !== entry) return
    this.#forget(entry)
    this.#deletions ??= {
      keys: new Set(),
      timer: setTimeout(() => this.#writeDeletions(), DELETION_DELAY),
      done: Promise.withResolvers(),
    }
    this.#deletions.keys.add(entry.key)
    await this.#deletions.done.promise
  }

  /** Resolves when nothing is left to write. */
  async idle(): Promise<void> {
    this.#writeDeletions()
    await this.#writing
  }

  async close(): Promise<void> {
    await this.idle()
    await this.#inTurn(() => this.index.close())
  }

  #writeDeletions(): void {
    if (!this.#deletions) return
    const { keys, timer, done } = this.#deletions
    this.#deletions = undefined
    clearTimeout(timer)
    Promise.all(Array.from(keys, (key) => this.#write({ type: 'del', key }))).then(
      () => done.resolve(),
      done.reject,
    )
  }

  #takeUnread(entry: QueueEntry): SealedBatch | undefined {
    const batch = this.#unread.get(entry)
    if (this.#unread.delete(entry)) this.#unreadBytes -= entry.size
    return batch
  }

  async #readStored(entry: QueueEntry): Promise<SealedBatch | undefined> {
    const { key } = entry
    const bytes = await this.table
      .get(key)
      .catch((error: unknown) => (isCorruption(error) ? undefined : Promise.reject(error)))
    if (this.#entries.get(key) !== entry) return undefined
    const batch = bytes && decode(this.index, key, bytes)?.parcel
    if (batch) return batch
    await this.onLoss([key])
    const removed = this.remove(entry)
    this.#writeDeletions()
    await removed.finally(() => this.#inTurn(() => this.index.lose(key)))
    return undefined
  }

  #insert(entry: QueueEntry): void {
    const old = this.#entries.get(entry.key)
    if (old) this.#forget(old)
    const partition = this.partitions.get(partitionOf(entry.key)) ?? []
    if (partition.length === 0) this.fairQueue.add(partitionOf(entry.key), entry.addressGroup)
    partition.splice(partition.findLastIndex(({ sequence }) => sequence < entry.sequence) + 1, 0, entry)
    this.partitions.set(partitionOf(entry.key), partition)
    this.#entries.set(entry.key, entry)
    this.#deletions?.keys.delete(entry.key)
    this.#byPriority[entry.priority]++
  }

  #charge({ key, addressGroup, size }: QueueEntry, sign: 1 | -1): void {
    for (const name of new Set([senderOf(key), addressGroup])) {
      const bytes = this.bytesOf(name) + sign * size
      if (bytes > 0) this.#bySender.set(name, bytes)
      else this.#bySender.delete(name)
    }
    this.#used += sign * size
  }

  #forget(entry: QueueEntry): void {
    const partition = this.partitions.get(partitionOf(entry.key)) ?? []
    partition.splice(partition.indexOf(entry), 1)
    if (partition.length === 0) {
      this.partitions.delete(partitionOf(entry.key))
      this.fairQueue.remove(partitionOf(entry.key))
    }
    this.#entries.delete(entry.key)
    this.#takeUnread(entry)
    this.#byPriority[entry.priority]--
    this.#charge(entry, -1)
  }

  #inTurn(write: () => Promise<void>): Promise<void> {
    const written = this.#writing.then(write)
    this.#writing = written.catch(() => {})
    return written
  }

  /** Changes reach the disk in order, and those that arrive during a write share the next one. */
  #write(change: LevelOperation): Promise<void> {
    const bytes = change.type === 'put' ? change.value.length : 0
    if (!this.#next || this.#next.bytes + bytes > WRITE_BYTES) {
      const changes: LevelOperation[] = []
      const written = this.#inTurn(() => {
        if (this.#next?.changes === changes) this.#next = undefined
        return this.index.wrapWrite(changes, () => this.table.write(changes))
      })
      this.#next = { changes, bytes: 0, written }
    }
    this.#next.changes.push(change)
    this.#next.bytes += bytes
    return this.#next.written
  }
}
