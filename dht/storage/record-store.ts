import { fromUtf8, toUtf8 } from '../../protocols/bytes.ts'
import { Id } from '../../protocols/canonical.ts'
import { PublicKey } from '../../protocols/crypto/keys.ts'
import { messageOf } from '../../protocols/errors.ts'
import type { Admissions } from '../../protocols/exchanges/catch-up.ts'
import { parseFewValues, parseJson } from '../../protocols/parse.ts'
import { AnyRecord, type Linked } from '../../protocols/records/any.ts'
import type { NodeRecord } from '../../protocols/records/node.ts'
import { Pauses } from '../../protocols/records/pauses.ts'
import { encodeRecord, type Signed, signed, type Verified, verify } from '../../protocols/records/signed.ts'
import type { Clock } from '../../protocols/time.ts'
import { type Admission, Ledger } from '../../protocols/trust/ledger.ts'
import { validatePauses } from '../../protocols/trust/pauses.ts'
import { claimStore, type Level, type LevelOperation, LevelTable, sortable } from './level.ts'
import { MAX_NODE_RECORDS, NodeDirectory } from './node-directory.ts'

export const MAX_RECORD_BYTES = 512 * 1024
const MARK = new Uint8Array()

export type StoredRecord = Verified<Linked | NodeRecord>

const isNode = (record: Signed<Linked | NodeRecord>): record is Signed<NodeRecord> =>
  record.payload.type === 'node'

/**
 * The leading digit makes registries load first and in order, because the other records are validated against
 * them.
 */
function storageKey({ id, payload }: StoredRecord): string {
  if (payload.type === 'registry') return `1/${sortable(payload.number)}/${id}`
  return payload.type === 'node' ? nodeKey(payload.key) : `2/${id}`
}
const nodeKey = (key: PublicKey): string => `3/${key}`
const REACHED = '4/'
const PINNED = '5/pinned'
const PAUSED = '6/pauses'

const SignedPauses = signed(Pauses)

/** Validates and stores every record, whether it comes from a DHT put, from a peer or from this node. */
export class RecordStore {
  readonly ledger: Ledger
  readonly directory: NodeDirectory
  readonly #table: LevelTable
  readonly #listeners = new Set<(records: StoredRecord[]) => void>()
  readonly #reached = new Set<PublicKey>()
  readonly #protected = new Set<PublicKey>()
  readonly #unsaved = new Map<string, LevelOperation>()
  #pauses: Verified<Pauses> | undefined
  #saving: Promise<void> = Promise.resolve()

  private constructor(level: Level, network: Id, clock: Clock) {
    this.#table = new LevelTable(level, 'records')
    this.ledger = new Ledger(network)
    this.directory = new NodeDirectory({
      network,
      clock,
      isProtected: (key) => this.#protected.has(key) || this.#reached.has(key) || this.isCentral(key),
      onEvict: (key) => {
        this.#reached.delete(key)
        this.#stage(nodeKey(key))
        this.#stage(REACHED + key)
      },
    })
  }

  /** Loads the stored records, and verifies their signatures again. */
  static async open(level: Level, network: Id, clock: Clock): Promise<RecordStore> {
    await claimStore(level, network)
    const store = new RecordStore(level, network, clock)
    const entries = (range: { gte: string; lt?: string }) => store.#table.entries(range)
    for await (const [key, value] of entries({ gte: REACHED, lt: PAUSED })) {
      if (key === PINNED) store.ledger.pinRegistry(Id.parse(fromUtf8(value)))
      else store.#reached.add(PublicKey.parse(key.slice(REACHED.length)))
    }
    for await (const [key, bytes] of entries({ gte: '', lt: REACHED })) {
      const record = parseJson(AnyRecord, bytes, `the stored record ${key}`)
      if (isNode(record)) store.directory.restore(verify(record, new Set([record.payload.key])))
      else store.ledger.restore(record as Signed<Linked>)
    }
    const pauses = await store.#table.get(PAUSED)
    const actionKeys = new Set(store.ledger.registries.map(({ payload }) => payload.central.action_key))
    if (pauses) store.#pauses = verify(parseJson(SignedPauses, pauses, 'the stored pauses'), actionKeys)
    return store
  }

  /** Central's newest list of paused rules. */
  get pauses(): Verified<Pauses> | undefined {
    return this.#pauses
  }

  /** Keeps the list if it is valid and newer. Throws if it is malformed. */
  async admitPauses(bytes: Uint8Array): Promise<Admission<Pauses>> {
    const pauses = parseJson(SignedPauses, bytes, 'the pauses', parseFewValues)
    const admission = validatePauses(pauses, this.ledger, this.#pauses)
    if (admission.status !== 'stored') return admission
    this.#pauses = admission.record
    this.#stage(PAUSED, encodeRecord(admission.record))
    await this.#save().finally(() => this.#announce([]))
    return admission
  }

  /** Calls `listener` after each change, with the records that were added or gained signatures. */
  subscribe(listener: (records: StoredRecord[]) => void): () => void {
    this.#listeners.add(listener)
    return () => this.#listeners.delete(listener)
  }

  isCentral(key: PublicKey): boolean {
    return this.ledger.registry?.central.peer_keys.includes(key) ?? false
  }

  /** Returns what `admit` would, without changing anything. */
  judge(bytes: Uint8Array): Admission<Linked | NodeRecord> {
    return this.#offer(bytes, 'judge')
  }

  /** Keeps the valid records, in order, and resolves once they are on the disk. */
  async admit(records: Uint8Array[]): Promise<Admissions> {
    const { admissions, saved } = this.take(records)
    await saved
    return admissions
  }

  /** Like `admit`, but gives the verdicts at once. */
  take(records: Uint8Array[]): { admissions: Admissions; saved: Promise<void> } {
    const admissions = records.map((bytes) => this.#offer(bytes, 'admit'))
    const stored = admissions.flatMap((each) => (each.status === 'stored' ? [each.record] : []))
    for (const record of stored) this.#stage(storageKey(record), encodeRecord(record))
    // Listeners are told even if the write failed, because a halt must take effect when the disk is full.
    const saved = this.#save().finally(() => stored.length > 0 && this.#announce(stored))
    return { admissions, saved }
  }

  /** Chooses between rival registries, for this node. */
  async pinRegistry(id: Id): Promise<void> {
    this.#stage(PINNED, toUtf8(id))
    await this.#save()
    this.ledger.pinRegistry(id)
    this.#announce([])
  }

  /** Protects the node record of this key from eviction. */
  protect(key: PublicKey): void {
    this.#protected.add(key)
  }

  wasReached(key: PublicKey): boolean {
    return this.#reached.has(key)
  }

  /** Notes that a node answered at its own addresses, which protects its record from eviction. */
  async markReached(key: PublicKey): Promise<void> {
    if (this.#reached.has(key) || this.#reached.size >= MAX_NODE_RECORDS / 2) return
    this.#reached.add(key)
    this.#stage(REACHED + key, MARK)
    await this.#save()
  }

  #offer(bytes: Uint8Array, how: 'judge' | 'admit'): Admission<Linked | NodeRecord> {
    if (bytes.length > MAX_RECORD_BYTES) {
      return { status: 'refused', code: 'malformed', message: `the record is over ${MAX_RECORD_BYTES} bytes` }
    }
    let record: AnyRecord
    try {
      record = parseJson(AnyRecord, bytes, 'the record', parseFewValues)
    } catch (error) {
      return { status: 'refused', code: 'malformed', message: messageOf(error) }
    }
    return isNode(record) ? this.directory[how](record) : this.ledger[how](record as Signed<Linked>)
  }

  #announce(records: StoredRecord[]): void {
    for (const listener of this.#listeners) listener(records)
  }

  #stage(key: string, value?: Uint8Array): void {
    this.#unsaved.set(key, value ? { type: 'put', key, value } : { type: 'del', key })
  }

  /**
   * Writes the unsaved changes, one write at a time. The changes of a failed write are kept for the next one.
   */
  #save(): Promise<void> {
    const write = async (): Promise<void> => {
      const changes = [...this.#unsaved.values()]
      if (changes.length > 0) await this.#table.write(changes)
      for (const change of changes) {
        if (this.#unsaved.get(change.key) === change) this.#unsaved.delete(change.key)
      }
    }
    this.#saving = this.#saving.then(write, write)
    return this.#saving
  }
}
