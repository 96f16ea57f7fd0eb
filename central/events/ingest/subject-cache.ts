import { randomInt } from 'node:crypto'
import { LRUCache } from 'lru-cache'
import { MIB } from '../../../protocols/bytes.ts'
import { HOUR } from '../../../protocols/time.ts'
import { actionHistory } from '../../actions/outbox.ts'
import type { Person } from '../../people/identity/identifiers.ts'
import { markCached, subjects } from '../../people/subjects/subjects.ts'
import type { Database, Transaction, Tuple } from '../../storage/db/database.ts'
import type { Row, Table } from '../../storage/db/table.ts'
import { features } from '../features/store.ts'

const MAX_PEOPLE = 250_000
/** Reading a subject again costs little beside asking identity mapping, and an entry is several times a key's size. */
const MAX_SUBJECTS = 40_000
/** The limit on the text of their consent, totals and rate limits together. */
const MAX_TEXT = 32 * MIB

type SubjectRow = Row<typeof subjects>

/** A subject's rows in the three tables. A text is null if there is no such row, and undefined until it is read. */
interface Entry extends SubjectRow {
  state: string | null | undefined
  history: string | null | undefined
}

/** The tables with one text for each subject, and that text's column. */
const TEXTS = new Map<string, 'state' | 'history'>([
  [features.name, 'state'],
  [actionHistory.name, 'history'],
])

const isCached = ({ name }: Table): boolean => name === subjects.name || TEXTS.has(name)

const lengthOf = ({ consent, state, history }: Entry): number =>
  (consent?.length ?? 0) + (state?.length ?? 0) + (history?.length ?? 0)

function entryOf({ key, origin, subject_id, generation, sandbox, consent }: SubjectRow): Entry {
  // Until a rotation the two pseudonyms are equal, and one copy is enough.
  const id = subject_id === origin ? origin : subject_id
  return {
    key,
    origin,
    subject_id: id,
    generation,
    sandbox,
    consent,
    cached_by: null,
    state: undefined,
    history: undefined,
  }
}

/**
 * Keeps in memory what ingest reads for every event: which subject a person is, and that subject's consent,
 * totals and rate limits.
 *
 * The subject's row says which cache holds it, and whoever else locks the row clears or replaces that mark. Ingest
 * must lock the row anyway, and that one read proves the entry current. So a revocation or an erasure on any
 * replica holds at once.
 */
export class SubjectCache {
  /**
   * The key of each person's real subject. It is right for as long as that subject lives. Identity mapping is
   * still asked every hour, so that its access log shows who is active and a new pseudonym is always noticed.
   */
  readonly keys = new LRUCache<Person, number>({ max: MAX_PEOPLE, ttl: HOUR, ttlResolution: 1000 })
  readonly #entries = new LRUCache<number, Entry>({
    max: MAX_SUBJECTS,
    dispose: (entry) => {
      this.#length -= lengthOf(entry)
    },
  })
  readonly #mark = randomInt(2 ** 31)
  #length = 0
  #recoveredAt: number | undefined

  /** A recovery may have put back rows that bear this cache's mark, and that are older than its entries. */
  noteRecovery(at: number): void {
    if (at === this.#recoveredAt) return
    this.#recoveredAt = at
    this.keys.clear()
    this.#entries.clear()
  }

  /**
   * Runs a transaction whose bulk calls on the three tables go through the cache. The caller must let only one
   * such transaction at a time lock subjects.
   */
  async transaction<T>(
    database: Database,
    work: (tx: Transaction) => Promise<T>,
    onCommitting = () => {},
  ): Promise<T> {
    const locked = new Map<number, Entry>()
    // If the database has gone back, the cache may be ahead of it, and no answer may rest on that.
    const options = { isPipelined: true, isCounted: true, onCommitting }
    try {
      return await database.transaction((tx) => work(this.#over(tx, locked)), options)
    } catch (error) {
      this.#forget(locked)
      throw error
    } finally {
      while (this.#length > MAX_TEXT && this.#entries.pop());
    }
  }

  #over(tx: Transaction, locked: Map<number, Entry>): Transaction {
    // The cache cannot tell what any other kind of statement does to its tables.
    let isBypassed = false
    const bypass = (table: Table): void => {
      if (!isCached(table)) return
      isBypassed = true
      this.#forget(locked)
    }
    return {
      ...tx,
      on(table) {
        bypass(table)
        return tx.on(table)
      },
      update(table, rows) {
        if (rows.length > 0) bypass(table)
        return tx.update(table, rows)
      },
      remove(table, conditions, tuples) {
        if (tuples.length > 0) bypass(table)
        return tx.remove(table, conditions, tuples)
      },
      removeSome(table, subject, limit) {
        bypass(table)
        return tx.removeSome(table, subject, limit)
      },
      insert: async (table, rows, onConflict) => {
        const column = onConflict === 'replace' ? TEXTS.get(table.name) : undefined
        if (column) return this.#replace(tx, table, column, rows as never, locked)
        if (onConflict === 'replace' && isCached(table)) this.#write(table, rows, locked)
        else if (rows.length > 0 && TEXTS.has(table.name)) bypass(table)
        return tx.insert(table, rows, onConflict)
      },
      find: (table, conditions, tuples, options) => {
        const by = conditions.length === 1 && !options?.columns && !isBypassed ? conditions[0] : undefined
        const column = TEXTS.get(table.name)
        if (column && by === 'subject') return this.#read(tx, table, column, tuples, locked) as never
        if (table.name === subjects.name && by === 'key' && options?.lock)
          return this.#lock(tx, tuples, locked) as never
        return tx.find(table, conditions, tuples, options)
      },
    }
  }

  async #lock(tx: Transaction, keys: readonly Tuple[], locked: Map<number, Entry>): Promise<Entry[]> {
    const found: Entry[] = []
    const missing: [number][] = []
    const unmarked: number[] = []
    const marks = await tx.find(subjects, ['key'], keys, { lock: true, columns: ['key', 'cached_by'] })
    for (const { key, cached_by } of marks) {
      const entry = cached_by === this.#mark && this.#entries.get(key)
      if (entry) found.push(entry)
      else missing.push([key])
      if (cached_by !== this.#mark) unmarked.push(key)
    }
    for (const row of await tx.find(subjects, ['key'], missing)) {
      const entry = entryOf(row)
      this.#entries.set(entry.key, entry)
      this.#length += lengthOf(entry)
      found.push(entry)
    }
    for (const entry of found) locked.set(entry.key, entry)
    await markCached(tx, unmarked, this.#mark)
    return found
  }

  async #read(
    tx: Transaction,
    table: Table,
    column: 'state' | 'history',
    keys: readonly Tuple[],
    locked: Map<number, Entry>,
  ): Promise<object[]> {
    const rows: object[] = []
    const missing: Tuple[] = []
    for (const tuple of keys) {
      const subject = tuple[0] as number
      const text = locked.get(subject)?.[column]
      if (text === undefined) missing.push(tuple)
      else if (text !== null)
        rows.push(column === 'state' ? { subject, state: text } : { subject, history: text })
    }
    const read = await tx.find(table, ['subject'], missing)
    for (const [subject] of missing) this.#set(locked.get(subject as number), column, null)
    this.#write(table, read, locked)
    return rows.concat(read)
  }

  /** An update is cheaper than an insert that meets a conflict, and the cache knows which rows exist. */
  async #replace(
    tx: Transaction,
    table: Table,
    column: 'state' | 'history',
    rows: { subject: number }[],
    locked: Map<number, Entry>,
  ): Promise<void> {
    const [stored, others]: [object[], object[]] = [[], []]
    for (const row of rows) (locked.get(row.subject)?.[column] ? stored : others).push(row)
    this.#write(table, rows, locked)
    await tx.update(table, stored)
    await tx.insert(table, others as never, 'replace')
  }

  #write({ name }: Table, rows: readonly object[], locked: Map<number, Entry>): void {
    const column = TEXTS.get(name)
    for (const row of rows as (Entry & { subject: number })[]) {
      const entry = locked.get(column ? row.subject : row.key)
      this.#set(entry, column ?? 'consent', row[column ?? 'consent'] ?? null)
      if (entry && !column) Object.assign(entry, { subject_id: row.subject_id, generation: row.generation })
    }
  }

  #set(entry: Entry | undefined, column: 'consent' | 'state' | 'history', text: string | null): void {
    if (!entry) return
    this.#length += (text?.length ?? 0) - (entry[column]?.length ?? 0)
    entry[column] = text
  }

  #forget(locked: Map<number, Entry>): void {
    for (const key of locked.keys()) this.#entries.delete(key)
    locked.clear()
  }
}
