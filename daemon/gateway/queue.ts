import { randomBytes } from 'node:crypto'
import { existsSync } from 'node:fs'
import { appendFile, readFile } from 'node:fs/promises'
import { join } from 'node:path'
import writeFileAtomic from 'write-file-atomic'
import * as z from 'zod'
import { type LevelOperation, LevelTable, sortable } from '../../dht/storage/level.ts'
import { fromHex, KIB, MIB, toHex } from '../../protocols/bytes.ts'
import type { Id } from '../../protocols/canonical.ts'
import { Seed } from '../../protocols/crypto/keys.ts'
import { PulseError } from '../../protocols/errors.ts'
import { formatVersion, parseJson } from '../../protocols/parse.ts'
import { MAX_BATCH_BYTES, MAX_BATCH_ITEMS, type ServiceItem } from '../../protocols/telemetry/batch.ts'
import type { PublicItem, RefusalCount, StatementItem } from '../../protocols/telemetry/gateway.ts'
import { instant } from '../../protocols/time.ts'
import { GATEWAY_QUEUE } from '../backup/node-part.ts'
import type { Problem, RoleContext } from '../role.ts'
import { decryptAt, encryptAt } from '../storage/encryption.ts'

export type QueuedItem = ServiceItem | StatementItem | (PublicItem & { item: ServiceItem })

/** What the contract kept of one request. */
export interface QueuedRequest {
  contract: Id
  received_at: number
  items: QueuedItem[]
  refusals: RefusalCount[]
}

export interface QueueEntry extends QueuedRequest {
  number: number
  /** The entry's bytes on disk, which are more than it takes in a batch. */
  size: number
}

/** What fits in one batch, beside its header and one item for the refusals. */
export const BATCH = { items: MAX_BATCH_ITEMS - 1, bytes: MAX_BATCH_BYTES - 4 * KIB }

/** The newest entries stay in memory, so that a queue which keeps up never reads its disk. */
const MAX_CACHED_BYTES = 8 * MIB

const SENT = 'gateway-sent'

const QueueKey = z.strictObject({ version: formatVersion(1), key: Seed })

/**
 * The batches that were last on their way: each one's sequence in the stream `lane`, and the number after its last
 * entry. Sent again as they were, they get their first results from central, and nothing is applied or counted twice.
 */
const SentBatches = z.strictObject({
  lane: z.string(),
  batches: z.array(z.strictObject({ sequence: z.int(), end: z.int() })),
})
export type SentBatches = z.infer<typeof SentBatches>

interface Write {
  entries: QueueEntry[]
  puts: LevelOperation[]
  written: PromiseWithResolvers<void>
}

/** The requests that wait for central's receipt, in order, each encrypted under the key in `queue.key`. */
export class GatewayQueue {
  /** The number of entries on disk. */
  depth = 0
  /** The bytes on disk and on their way there. `unwritten` is the second part. */
  bytes = 0
  unwritten = 0
  /** What `noteSent` last stored before this start. */
  sentBefore: SentBatches | undefined
  #next = 1
  /** The number after the last entry that is on disk. */
  #end = 1
  readonly #cached = new Map<number, QueueEntry>()
  #cachedBytes = 0
  #waiting: Write | undefined
  #writing: Promise<void> = Promise.resolve()
  readonly #lostFile: string

  private constructor(
    private readonly context: Pick<RoleContext, 'dir' | 'clock' | 'log'>,
    private readonly table: LevelTable,
    private readonly meta: LevelTable,
    private readonly key: Uint8Array,
  ) {
    this.#lostFile = join(context.dir, 'lost-requests.ndjson')
  }

  static async open(context: Pick<RoleContext, 'dir' | 'level' | 'clock' | 'log'>): Promise<GatewayQueue> {
    const [table, file] = [new LevelTable(context.level, GATEWAY_QUEUE), join(context.dir, 'queue.key')]
    let [depth, bytes, last] = [0, 0, 0]
    for await (const [key, value] of table.entries())
      [depth, bytes, last] = [depth + 1, bytes + value.length, Number(key)]
    if (!existsSync(file)) {
      if (depth > 0)
        throw new PulseError(
          'wrong_keys',
          `${depth} queued requests are encrypted under ${file}, which is missing; put it back`,
        )
      await writeFileAtomic(file, JSON.stringify({ version: 1, key: toHex(randomBytes(32)) }), {
        mode: 0o600,
      })
    }
    const meta = new LevelTable(context.level, 'meta')
    const queue = new GatewayQueue(
      context,
      table,
      meta,
      fromHex(parseJson(QueueKey, await readFile(file), file).key),
    )
    const sent = await meta.get(SENT)
    const sentBefore = sent && parseJson(SentBatches, sent, "the gateway's last batches")
    queue.#next = queue.#end = Math.max(last + 1, sentBefore?.batches.at(-1)?.end ?? 0)
    return Object.assign(queue, { depth, bytes, sentBefore })
  }

  get problem(): Problem | undefined {
    const message =
      `damage to the store has cost some of the gateway's queued requests, which ${this.#lostFile} counts. ` +
      'Have the senders send their messages again, which counts nothing twice, and delete that file'
    return existsSync(this.#lostFile) ? { code: 'queue_damaged', message } : undefined
  }

  /** Resolves once the request is on disk. Requests that arrive during a write share the next one. */
  add(request: QueuedRequest): Promise<void> {
    if (!this.#waiting) {
      const write: Write = { entries: [], puts: [], written: Promise.withResolvers() }
      this.#waiting = write
      this.#writing = this.#writing.then(() => this.#write(write))
    }
    this.#encode(request, this.#waiting)
    return this.#waiting.written.promise
  }

  noteSent(sent: SentBatches): Promise<void> {
    return this.meta.write([{ type: 'put', key: SENT, value: Buffer.from(JSON.stringify(sent)) }])
  }

  idle(): Promise<void> {
    return this.#writing
  }

  /** Yields the entries from a number on, in order. An entry that cannot be read is reported, and removed. */
  async *from(first: number): AsyncGenerator<QueueEntry> {
    for (let number = first; number < this.#end; ) {
      const cached = this.#cached.get(number)
      if (cached) {
        number++
        yield cached
        continue
      }
      const [oldestCached = this.#end] = this.#cached.keys()
      const end = oldestCached > number ? oldestCached : this.#end
      for await (const [key, value] of this.table.entries({ gte: sortable(number), lt: sortable(end) })) {
        const entry = this.#decode(key, value)
        if (entry) yield entry
        else await this.#lose({ number: Number(key), size: value.length })
      }
      number = end
    }
  }

  async remove(entries: readonly Pick<QueueEntry, 'number' | 'size'>[]): Promise<void> {
    await this.table.write(entries.map(({ number }) => ({ type: 'del', key: sortable(number) })))
    for (const { number, size } of entries) {
      this.depth--
      this.bytes -= size
      if (this.#cached.delete(number)) this.#cachedBytes -= size
    }
  }

  /** A request that is too large for one batch is stored in parts. */
  #encode(request: QueuedRequest, write: Write): void {
    const { items } = request
    const plaintext = items.length <= BATCH.items ? Buffer.from(JSON.stringify(request)) : undefined
    if (!plaintext || (plaintext.length > BATCH.bytes && items.length > 1)) {
      this.#encode({ ...request, items: items.slice(0, items.length >> 1) }, write)
      this.#encode({ ...request, items: items.slice(items.length >> 1), refusals: [] }, write)
      return
    }
    const number = this.#next++
    const value = encryptAt(this.key, plaintext, sortable(number))
    write.puts.push({ type: 'put', key: sortable(number), value })
    write.entries.push({ ...request, number, size: value.length })
    this.bytes += value.length
    this.unwritten += value.length
  }

  #decode(key: string, value: Uint8Array): QueueEntry | undefined {
    try {
      return {
        ...JSON.parse(decryptAt(this.key, value, key).toString()),
        number: Number(key),
        size: value.length,
      }
    } catch {
      return undefined
    }
  }

  async #lose(entry: Pick<QueueEntry, 'number' | 'size'>): Promise<void> {
    const line = JSON.stringify({ noticed_at: instant(this.context.clock()), bytes: entry.size })
    await appendFile(this.#lostFile, `${line}\n`, { flush: true, mode: 0o600 })
    this.context.log.error({}, "a request in the gateway's queue cannot be read")
    await this.remove([entry])
  }

  async #write({ entries, puts, written }: Write): Promise<void> {
    this.#waiting = undefined
    const size = entries.reduce((sum, each) => sum + each.size, 0)
    try {
      await this.table.write(puts)
      for (const entry of entries) this.#cached.set(entry.number, entry)
      this.#cachedBytes += size
      for (const oldest of this.#cached.values()) {
        if (this.#cachedBytes <= MAX_CACHED_BYTES) break
        this.#cached.delete(oldest.number)
        this.#cachedBytes -= oldest.size
      }
      this.depth += entries.length
      this.#end = (entries.at(-1) as QueueEntry).number + 1
      written.resolve()
    } catch (error) {
      this.bytes -= size
      written.reject(error)
    } finally {
      this.unwritten -= size
    }
  }
}
