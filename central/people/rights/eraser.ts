import type { ErasureResult } from '../../../protocols/admin/rights.ts'
import { messageOf, PulseError } from '../../../protocols/errors.ts'
import { Job } from '../../../protocols/runtime/job.ts'
import { instant, MINUTE } from '../../../protocols/time.ts'
import { leaveCohorts } from '../../actions/cohort-members.ts'
import { appendRecords, newRecordId } from '../../audit/log.ts'
import { noteDeletions } from '../../events/features/deletions.ts'
import { events } from '../../events/features/events.ts'
import { erasures } from '../../events/retention/erasures.ts'
import { PAGE_ROWS, type Transaction } from '../../storage/db/database.ts'
import { createTables, type DatabaseSchema } from '../../storage/db/schema.ts'
import type { Row } from '../../storage/db/table.ts'
import type { IdentityClient } from '../identity/callers.ts'
import type { EnrolmentStatus } from '../identity/enrolment.ts'
import { type Handle, handleOf, lookupIn, type Person, type SubjectId } from '../identity/identifiers.ts'
import type { ErasureEntry, Journal } from '../identity/journal.ts'
import { mergesInto } from '../subjects/merges.ts'
import {
  aliasesOf,
  consentHistories,
  lockSubjects,
  markErased,
  REAL,
  type Subject,
  sandboxOf,
} from '../subjects/subjects.ts'
import { type RightsContext, rightsEntry } from './context.ts'
import { deleteRemainingRows, deleteRows } from './erased-rows.ts'

export const rightsSchema: DatabaseSchema = { name: 'rights', migrations: [createTables(erasures)] }

/**
 * Purging the files in the background takes at most a twentieth of the time, however many people are erased.
 */
const REST_FACTOR = 19

type Destroyer = Pick<IdentityClient<'rights'>, 'erase' | 'purge'>

async function destroy(mapping: Destroyer, entries: ErasureEntry[]): Promise<void> {
  for (const { tombstone, subject_id } of entries)
    await mapping.erase({ tombstone, subject_id: subject_id as SubjectId | null }, 'erasure')
}

type ErasureRow = Row<typeof erasures>

/**
 * An erasure has its entries until the secrets have been destroyed: the person's own, and one for each id that was
 * merged into them. Release 0.2.0 stored a single entry.
 */
const entryIn = ({ pending }: ErasureRow): ErasureEntry[] =>
  pending === null ? [] : [JSON.parse(pending)].flat()

async function originOf(tx: Transaction, id: string | null): Promise<string | null> {
  return (await aliasesOf(tx, id ? [id] : []))[0]?.origin ?? null
}

/**
 * Erases people in two steps. The first marks the subjects and deletes their rows, in one transaction. The
 * second deletes the rest of a large person's rows, destroys the secret and purges the database files. It is
 * repeated until its completion has been recorded.
 */
export class Eraser {
  readonly #job: Job
  readonly #stopping = new AbortController()
  /** The erasures under way of which no row is left. */
  readonly #emptied = new Set<string>()
  #finishing: Promise<void> = Promise.resolve()

  /** `stores.require` throws unless the databases are the ones that hold all of central's data. */
  constructor(
    private readonly rights: RightsContext,
    private readonly stores: { require(deeply?: boolean): Promise<void> },
  ) {
    let restUntil = 0
    const resume = async (): Promise<number> => {
      if (rights.blocker()) return MINUTE
      await this.#deleteRemaining(await this.#begun())
      const startedAt = performance.now()
      if (startedAt < restUntil) return restUntil - startedAt
      await this.#finishAll()
      restUntil = performance.now() + (performance.now() - startedAt) * REST_FACTOR
      return MINUTE
    }
    this.#job = new Job(resume, (error) =>
      rights.log.error({ error: messageOf(error) }, 'cannot finish an erasure'),
    )
  }

  start(): void {
    this.#job.wake()
  }

  async stop(): Promise<void> {
    this.#stopping.abort(new Error('central is stopping'))
    await this.#job.stop()
    await this.#finishing
  }

  /**
   * Erases a person, and resolves when the data is gone. Without `wait`, its bytes may still be in the
   * database files.
   */
  async erase(person: Person, actor: string, wait = true): Promise<ErasureResult> {
    const { database, identity, journal } = this.rights
    const lookUp = async (): Promise<EnrolmentStatus> =>
      (await identity.rights.standings([person], 'erasure'))[0] as EnrolmentStatus
    await this.stores.require()
    const { handle, pseudonym } = await lookUp()
    const id = pseudonym?.subject_id ?? null
    // An identity mapping that has lost people would also report them as unknown, so that is ruled out first.
    if (!id) await this.stores.require(true)
    const entries = await database.transaction(async (tx) => {
      const subjects = await this.#lock(tx, id)
      const begun = await this.#entriesOf(tx, { handle, origin: await originOf(tx, id) }, subjects)
      await journal?.appendErasures(begun)
      await this.#begin(tx, begun, subjects, actor)
      return begun
    })
    await (wait ? this.#finishAll() : destroy(identity.rights, entries)).catch((error: unknown) => {
      this.#job.wake()
      const message = `the erasure has begun, and central will finish it by itself: ${messageOf(error)}`
      throw new PulseError('unfinished', message, 'unknown')
    })
    if (!wait) this.#job.wake()
    // The person may have been enrolled just before the tombstone was stored.
    if (!id && (await lookUp()).pseudonym) return this.erase(person, actor, wait)
    await this.stores.require()
    const entry = entries[0] as ErasureEntry
    return { erasure_id: entry.erasure_id, found: id !== null, erased_at: instant(entry.tombstone.erased_at) }
  }

  /**
   * Erases once more everyone whom a restore brought back. Returns the first pseudonyms of all who were ever
   * erased.
   */
  async replay(journal: Journal): Promise<Set<string>> {
    const {
      database,
      identity: { recovery },
    } = this.rights
    const erased = new Set<string>()
    for await (const entry of journal.erasures()) {
      const { erasure_id, subject_id, tombstone } = entry
      const [held] = (await recovery.standings([handleOf(tombstone.lookup)])) as [EnrolmentStatus]
      const heldId = await database.transaction((tx) => originOf(tx, held.pseudonym?.subject_id ?? null))
      // A mapping that never saw the erasure still holds the person from before it, possibly under another
      // pseudonym.
      const isNews = !held.tombstone || held.tombstone.erased_at < tombstone.erased_at
      const ids = [...new Set([subject_id, isNews ? heldId : null])].filter((id) => typeof id === 'string')
      for (const id of ids) {
        erased.add(id)
        await database.transaction(async (tx) => {
          const subjects = await this.#lock(tx, id as SubjectId)
          const again = {
            tombstone,
            subject_id: id,
            erasure_id: id === subject_id ? erasure_id : newRecordId(tombstone.erased_at),
          }
          if (subjects.length > 0 || heldId === id) await this.#begin(tx, [again], subjects, 'recovery')
        })
      }
      await recovery.erase({ tombstone, subject_id: null })
    }
    await this.#finishAll(recovery)
    return erased
  }

  /**
   * Deletes all that central holds under pseudonyms that identity mapping has lost. No tombstone can be made
   * for them.
   */
  async eraseUnmapped(origins: SubjectId[]): Promise<void> {
    const { database } = this.rights
    // Nothing is ingested during a recovery, so each person takes one transaction however large they are.
    for (const origin of origins)
      await database.transaction(async (tx) => this.#delete(tx, await this.#lock(tx, origin), 2 ** 31 - 1))
    if (origins.length > 0) await database.purge()
  }

  /**
   * Locks a person's subjects. It creates one in every sandbox, so that a writer that is about to create one
   * finds it marked as erased.
   */
  async #lock(tx: Transaction, id: SubjectId | null): Promise<Subject[]> {
    if (!id) return []
    const { peer, channels } = this.rights
    const sandboxes = new Set([REAL, ...peer.channels.map((channel) => sandboxOf(channel, channels))])
    return (await lockSubjects(tx, new Map([[id, [...sandboxes]]]))).get(id) ?? []
  }

  /**
   * Builds an entry for each of the person's ids, whichever was named, with their own first. A tombstone's time covers
   * everything that the person has sent, even from a fast clock.
   */
  async #entriesOf(
    tx: Transaction,
    named: { handle: Handle; origin: string | null },
    subjects: Subject[],
  ): Promise<ErasureEntry[]> {
    const { identity, clock } = this.rights
    const [now, keys] = [clock(), subjects.map(({ key }) => key)]
    const merged = await mergesInto(tx, subjects)
    const own = merged[0] ? { handle: merged[0].into_handle, origin: merged[0].into_origin } : named
    const changes = await consentHistories(tx, [...keys, ...merged.map(({ former_key }) => former_key)])
    const ahead = await tx.find(
      events,
      ['subject', ['emitted_at', '>']],
      keys.map((key) => [key, now]),
      { columns: ['emitted_at'] },
    )
    const times = [
      ...changes.map(({ changed_at }) => changed_at),
      ...ahead.map(({ emitted_at }) => emitted_at),
    ]
    const erased_at = times.reduce((latest: number, time) => Math.max(latest, time ?? now), now)
    const revoked = changes.filter(({ change }) => change === 'revoke')
    const entries: ErasureEntry[] = []
    for (const { handle, origin } of [own, ...merged] as (typeof named)[]) {
      const asked = revoked.map(({ purpose, change_id }) => ({ handle, purpose, change_id }))
      const revocations = await identity.rights.marks(asked, 'erasure')
      const tombstone = { lookup: lookupIn(handle), erased_at, revocations }
      entries.push({ erasure_id: newRecordId(now), subject_id: origin, tombstone })
    }
    return entries
  }

  /** Marks locked subjects as erased, and deletes up to `limit` of their rows in each table. */
  async #delete(tx: Transaction, subjects: Subject[], limit: number): Promise<void> {
    await leaveCohorts(tx, subjects, 'erasure', this.rights.clock())
    const real = subjects.filter(({ sandbox }) => sandbox === REAL)
    await noteDeletions(
      tx,
      real.map(({ id }) => ({ reason: 'erasure', subject_id: id })),
    )
    await markErased(tx, subjects)
    await deleteRows(
      tx,
      subjects.map(({ key }) => key),
      limit,
    )
  }

  /**
   * Runs the first step. Its audit records name no pseudonym, because their time would tie it to the
   * tombstone, and so to the identity.
   */
  async #begin(tx: Transaction, entries: ErasureEntry[], subjects: Subject[], actor: string): Promise<void> {
    const [{ erasure_id }, now] = [entries[0] as ErasureEntry, this.rights.clock()]
    await this.#delete(tx, subjects, PAGE_ROWS)
    const row = { erasure_id, requested_at: now, actor, pending: JSON.stringify(entries), completed_at: null }
    await tx.insert(erasures, [row], 'replace')
    await appendRecords(tx, [rightsEntry('data.erasure_requested', now, { erasure_id, actor })])
  }

  /**
   * Runs the second step, one call at a time, so that all erasures requested meanwhile share the next purge.
   */
  #finishAll(mapping: Destroyer = this.rights.identity.rights): Promise<void> {
    const finished = this.#finishing.then(() => this.#finish(mapping))
    this.#finishing = finished.catch(() => {})
    return finished
  }

  #begun(): Promise<ErasureRow[]> {
    return this.rights.database.transaction((tx) =>
      tx.on(erasures).selectFrom('erasures').selectAll().where('completed_at', 'is', null).execute(),
    )
  }

  async #deleteRemaining(begun: ErasureRow[]): Promise<void> {
    for (const { erasure_id, subject_id } of begun.flatMap(entryIn)) {
      if (subject_id === null || this.#emptied.has(erasure_id)) continue
      await deleteRemainingRows(this.rights.database, subject_id, this.#stopping.signal)
      this.#emptied.add(erasure_id)
    }
  }

  async #finish(mapping: Destroyer): Promise<void> {
    const { database, journal, clock } = this.rights
    const begun = await this.#begun()
    await this.#deleteRemaining(begun)
    this.#emptied.clear()
    if (begun.length === 0) return
    await journal?.forget(begun.flatMap(entryIn))
    for (const { erasure_id, pending } of begun) {
      if (pending === null) continue
      await destroy(mapping, [JSON.parse(pending)].flat())
      await database.transaction((tx) =>
        tx
          .on(erasures)
          .updateTable('erasures')
          .set({ pending: null })
          .where('erasure_id', '=', erasure_id)
          .execute(),
      )
    }
    // Central held nothing of someone unknown, but identity mapping may have, from a recovery.
    if (begun.some((row) => entryIn(row)[0]?.subject_id !== null)) await database.purge()
    await mapping.purge(null, 'erasure')
    await database.transaction(async (tx) => {
      const ids = begun.map(({ erasure_id }) => [erasure_id])
      const open = (await tx.find(erasures, ['erasure_id'], ids, { lock: true })).filter(
        ({ completed_at }) => completed_at === null,
      )
      const now = clock()
      await tx.insert(
        erasures,
        open.map((row) => ({ ...row, completed_at: now })),
        'replace',
      )
      await appendRecords(
        tx,
        open.map(({ erasure_id, actor }) => rightsEntry('data.erasure_executed', now, { erasure_id, actor })),
      )
    })
  }
}
