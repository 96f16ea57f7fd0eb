import type { Bundle } from '../../contracts/bundle.ts'
import type { Clock } from '../../protocols/time.ts'
import type { Database } from '../db/database.ts'
import type { Identities } from '../identity/callers.ts'
import { inPages, type Journal, type JournalEntry } from '../identity/journal.ts'
import { handleOf, type SubjectId } from '../identity/names.ts'
import { lockSubjects, REAL } from '../subjects/subjects.ts'
import { type ConsentStep, Fold } from './fold.ts'

interface Stores {
  database: Database
  identities: Identities<'recovery'>
  /** The bundle that the real subjects' features are kept under. */
  bundle: Bundle | undefined
  /** The first pseudonyms of the erased, whom their old revocations must not bring back. */
  erased: ReadonlySet<string>
}

function stepOf({ purpose, change_id, revoked_at, source }: JournalEntry): ConsentStep {
  const revocation = { revocations: [purpose], revokedAt: revoked_at, revocationId: change_id }
  return { kind: 'consent', source, grants: [], grantedAt: 0, ...revocation, result: { status: 'applied' } }
}

async function replayPage(
  entries: JournalEntry[],
  { database, identities, bundle }: Stores,
  now: number,
): Promise<number> {
  const places = entries.map(({ lookup, subject_id }) => ({
    handle: handleOf(lookup),
    subject_id: subject_id as SubjectId,
  }))
  const ids = (await identities.reserve(places)).map((pseudonym) => pseudonym?.subject_id)
  return database.transaction(async (tx) => {
    const people = await lockSubjects(tx, new Map(ids.flatMap((id) => (id ? [[id, [REAL]]] : []))))
    const steps = entries.flatMap((entry, index) =>
      (people.get(ids[index] as SubjectId) ?? []).map((subject) => ({
        subject,
        item: stepOf(entry),
      })),
    )
    const fold = new Fold(bundle, now)
    await fold.run(tx, steps)
    return fold.revocations.filter(({ subject }) => subject.sandbox === REAL).length
  })
}

/** Applies the journal's revocations that the database lacks, and returns how many those were. */
export async function replayJournal(journal: Journal, stores: Stores, clock: Clock): Promise<number> {
  let applied = 0
  await inPages(journal.entries(), async (page) => {
    const living = page.filter(({ subject_id }) => !stores.erased.has(subject_id))
    applied += await replayPage(living, stores, clock())
  })
  return applied
}
