import { createBLAKE3 } from 'hash-wasm'
import { lockByKeys } from '../../people/subjects/subjects.ts'
import { PAGE_ROWS, type Transaction } from '../../storage/db/database.ts'
import { clustered, type Row, table } from '../../storage/db/table.ts'
import { type EventKey, eventKey } from './events.ts'
import type { RunningFeatures } from './running.ts'

// A duplicate key is a keyed hash of an event's subject, source and id. It is kept until the person is erased,
// whatever becomes of the event, and holds no time or type. The secret is not in this database, so a reader of
// the database cannot even confirm a guess at an id.

/** The keys that have been moved out of their subjects' features. */
export const eventKeys = clustered(
  table('event_keys', { subject: 'integer', digest: 'text' }, ['subject', 'digest']),
)

/** The keys of events that release 0.2.0 stored. A migration lacks the secret, so they are hashed afterwards. */
export const unhashedKeys = clustered(
  table('unhashed_keys', { subject: 'integer', source: 'text', event_id: 'text' }, [
    'subject',
    'source',
    'event_id',
  ]),
)

/** With 72 bits, two of one person's ten million events have the same key once in a hundred million such people. */
const DIGEST_BYTES = 9
const DIGEST_LENGTH = (DIGEST_BYTES / 3) * 4

/**
 * A commit costs about as much as the pages that it changes, and each person's keys are on another page. So a new
 * key is stored with the features, which every event changes anyway, until there are this many to move.
 */
const RECENT_KEYS = 16

function holds(joined: string, digest: string): boolean {
  for (let at = joined.indexOf(digest); at >= 0; at = joined.indexOf(digest, at + 1))
    if (at % DIGEST_LENGTH === 0) return true
  return false
}

export interface HashedKey extends EventKey {
  digest: string
}

/** Tells which events have been received before. */
export class DuplicateKeys {
  #mayHaveUnhashed = true

  private constructor(private readonly hasher: Awaited<ReturnType<typeof createBLAKE3>>) {}

  static async under(secret: Uint8Array): Promise<DuplicateKeys> {
    return new DuplicateKeys(await createBLAKE3(DIGEST_BYTES * 8, secret))
  }

  digestOf(subject: number, source: string, event_id: string): string {
    const hasher = this.hasher.init().update(eventKey({ subject, source, event_id }))
    return Buffer.from(hasher.digest('binary')).toString('base64url')
  }

  /** Returns those of the keys that are stored. `loaded` has the features of their subjects, which must be locked. */
  async knownAmong<Key extends HashedKey>(
    tx: Transaction,
    keys: readonly Key[],
    loaded: ReadonlyMap<number, RunningFeatures>,
  ): Promise<Key[]> {
    const known: Key[] = []
    const open: Key[] = []
    for (const key of keys) {
      const { recentKeys, arrivals } = loaded.get(key.subject) as RunningFeatures
      if (holds(recentKeys, key.digest)) known.push(key)
      else if (arrivals * DIGEST_LENGTH > recentKeys.length) open.push(key)
    }
    if (open.length === 0) return known
    const unhashed = await this.#unhashedAmong(tx, open)
    const tuples = open.map(({ subject, digest }) => [subject, digest])
    const formerly = new Map<string, string>()
    for (const { subject, source, event_id, digest } of open) {
      for (const former of loaded.get(subject)?.formerKeys ?? []) {
        const old = this.digestOf(former, source, event_id)
        formerly.set(old, digest)
        tuples.push([subject, old])
      }
    }
    const moved = await tx.find(eventKeys, ['subject', 'digest'], tuples)
    const found = new Set(moved.map(({ digest }) => formerly.get(digest) ?? digest))
    for (const { subject, source, event_id } of unhashed) found.add(this.digestOf(subject, source, event_id))
    return known.concat(open.filter(({ digest }) => found.has(digest)))
  }

  /** Hashes a page of the keys that a migration left, and returns whether there were any. */
  async hashPage(tx: Transaction): Promise<boolean> {
    const page = await firstUnhashed(tx, PAGE_ROWS)
    // The lock keeps an erasure from missing the new rows, and ingest from seeing a key in neither table.
    const living = await lockByKeys(
      tx,
      page.map(({ subject }) => subject),
    )
    const rows = page
      .filter(({ subject }) => living.has(subject))
      .map(({ subject, source, event_id }) => ({ subject, digest: this.digestOf(subject, source, event_id) }))
    await tx.insert(eventKeys, rows, 'keep')
    await tx.remove(unhashedKeys, ['subject', 'source', 'event_id'], page.map(tupleOf))
    return page.length > 0
  }

  async #unhashedAmong(tx: Transaction, keys: EventKey[]): Promise<EventKey[]> {
    this.#mayHaveUnhashed &&= await hasUnhashedKeys(tx)
    return this.#mayHaveUnhashed
      ? tx.find(unhashedKeys, ['subject', 'source', 'event_id'], keys.map(tupleOf))
      : []
  }
}

const firstUnhashed = (tx: Transaction, limit: number): Promise<EventKey[]> =>
  tx.on(unhashedKeys).selectFrom('unhashed_keys').selectAll().orderBy('subject').limit(limit).execute()

export const hasUnhashedKeys = async (tx: Transaction): Promise<boolean> =>
  (await firstUnhashed(tx, 1)).length > 0

const tupleOf = ({ subject, source, event_id }: EventKey) => [subject, source, event_id]

/** Moves the recent keys of each subject who has enough of them. Save the features afterwards. */
export function moveRecentKeys(
  tx: Transaction,
  changed: ReadonlyMap<number, RunningFeatures>,
  atLeast = RECENT_KEYS,
): Promise<void> {
  const rows: Row<typeof eventKeys>[] = []
  for (const [subject, running] of changed) {
    const { recentKeys } = running
    if (recentKeys.length < atLeast * DIGEST_LENGTH) continue
    for (let at = 0; at < recentKeys.length; at += DIGEST_LENGTH)
      rows.push({ subject, digest: recentKeys.slice(at, at + DIGEST_LENGTH) })
    running.recentKeys = ''
  }
  return tx.insert(eventKeys, rows)
}
