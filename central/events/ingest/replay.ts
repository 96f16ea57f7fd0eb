import type { Bundle } from '../../../contracts/bundle.ts'
import type { Clock } from '../../../protocols/time.ts'
import type { IdentityClient } from '../../people/identity/callers.ts'
import { handleOf, type SubjectId } from '../../people/identity/identifiers.ts'
import { inPages, type Journal, type JournalEntry } from '../../people/identity/journal.ts'
import { lockSubjects, REAL } from '../../people/subjects/subjects.ts'
import type { Database } from '../../storage/db/database.ts'
import { type ConsentUpdate, GroupProcessor } from './group-processor.ts'

interface Stores {
  database: Database
  identities: IdentityClient<'recovery'>
  /** The bundle that the real subjects' features are kept under. */
  bundle: Bundle | undefined
  /** The first pseudonyms of erased and merged people, whose old revocations must not be applied. */
  erased: ReadonlySet<string>
}

function consentUpdateOf({ purpose, change_id, revoked_at, source }: JournalEntry): ConsentUpdate {
  const revocation = { revocations: [purpose], revokedAt: revoked_at, revocationId: change_id }
  return { kind: 'consent', source, grants: [], grantedAt: 0, ...revocation, result: { status: 'applied' } }
}

/** Applies those of the revocations that the database lacks, and returns how many those were. */
export async function replayRevocations(
  entries: JournalEntry[],
  { database, identities, bundle }: Omit<Stores, 'erased'>,
  now: number,
): Promise<number> {
  const reservations = entries.map(({ lookup, subject_id }) => ({
    handle: handleOf(lookup),
    subject_id: subject_id as SubjectId,
  }))
  const ids = (await identities.reserve(reservations)).map((pseudonym) => pseudonym?.subject_id)
  return database.transaction(async (tx) => {
    const people = await lockSubjects(tx, new Map(ids.flatMap((id) => (id ? [[id, [REAL]]] : []))))
    const items = entries.flatMap((entry, index) =>
      (people.get(ids[index] as SubjectId) ?? []).map((subject) => ({
        subject,
        item: consentUpdateOf(entry),
      })),
    )
    const processor = new GroupProcessor(bundle, now)
    await processor.run(tx, items)
    return processor.revocations.filter(({ subject }) => subject.sandbox === REAL).length
  })
}

/** Applies the journal's revocations that the database lacks, and returns how many those were. */
export async function replayJournal(journal: Journal, stores: Stores, clock: Clock): Promise<number> {
  let applied = 0
  await inPages(journal.entries(), async (page) => {
    const living = page.filter(({ subject_id }) => !stores.erased.has(subject_id))
    applied += await replayRevocations(living, stores, clock())
  })
  return applied
}
