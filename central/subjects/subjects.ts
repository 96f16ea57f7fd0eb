import type { Transaction } from '../db/database.ts'
import { createTables, type Schema } from '../db/schema.ts'
import { type NewRow, type Row, table } from '../db/table.ts'
import type { SubjectId } from '../identity/mapping.ts'
import { Consent } from './consent.ts'

/** Other tables refer to a person by `key`, which stays when a new salt changes the pseudonym. */
const subjects = table('subjects', { key: 'serial', subject_id: 'text', consent: 'text' }, ['key'], {
  columns: ['subject_id'],
  unique: true,
})

/** The same table, for writing rows whose key is already known. */
const existingSubjects = table('subjects', { ...subjects.columns, key: 'integer' }, ['key'])

/** Every change that took effect. A revocation found here has applied, and never applies again. */
const consentChanges = table(
  'consent_changes',
  {
    subject: 'integer',
    purpose: 'text',
    change: 'text',
    change_id: 'text',
    changed_at: 'integer?',
    recorded_at: 'integer',
    source: 'text',
  },
  ['subject', 'purpose', 'change', 'change_id'],
)
export type ConsentChange = NewRow<typeof consentChanges> & { change: 'grant' | 'revoke' }

export const subjectsSchema: Schema = {
  name: 'subjects',
  migrations: [createTables(subjects, consentChanges)],
}

export interface Subject {
  key: number
  id: SubjectId
  consent: Consent
}

const subjectOf = ({ key, subject_id, consent }: Row<typeof subjects>): Subject => ({
  key,
  id: subject_id as SubjectId,
  consent: new Consent(consent),
})

/** Holding a subject's row is what allows a transaction to change anything about that person. */
export async function lockSubjects(
  tx: Transaction,
  ids: Iterable<SubjectId>,
): Promise<Map<SubjectId, Subject>> {
  const locked = new Map<SubjectId, Subject>()
  const lock = async (wanted: SubjectId[]): Promise<void> => {
    for (const row of await tx.find(
      subjects,
      ['subject_id'],
      wanted.map((id) => [id]),
      { lock: true },
    )) {
      locked.set(row.subject_id as SubjectId, subjectOf(row))
    }
  }
  // Sorted, so that two replicas never wait for each other.
  const sorted = [...ids].sort()
  await lock(sorted)
  const missing = sorted.filter((id) => !locked.has(id))
  await tx.insert(
    subjects,
    missing.map((subject_id) => ({ subject_id, consent: Consent.NONE })),
    'keep',
  )
  await lock(missing)
  return locked
}

/** Locks the subjects that follow the key `after`. `next` is where the next page starts, if there may be one. */
export async function lockPage(
  tx: Transaction,
  after: number,
  size: number,
): Promise<{ subjects: Subject[]; next: number | undefined }> {
  const page = await tx
    .on(subjects)
    .selectFrom('subjects')
    .select(['key', 'subject_id'])
    .where('key', '>', after)
    .orderBy('key')
    .limit(size)
    .execute()
  // In the order in which ingest locks them.
  const ids = page.map(({ subject_id }) => subject_id).sort()
  const rows = await tx.find(
    subjects,
    ['subject_id'],
    ids.map((id) => [id]),
    { lock: true },
  )
  return { subjects: rows.map(subjectOf), next: page[size - 1]?.key }
}

export type RevocationKey = Pick<ConsentChange, 'subject' | 'purpose' | 'change_id'>

export const revocationKey = ({ subject, purpose, change_id }: RevocationKey): string =>
  `${subject}\n${purpose}\n${change_id}`

/** The keys of those among the revocations that have already applied. */
export async function appliedRevocations(
  tx: Transaction,
  revocations: RevocationKey[],
): Promise<Set<string>> {
  const tuples = revocations.map(({ subject, purpose, change_id }) => [subject, purpose, 'revoke', change_id])
  const rows = await tx.find(consentChanges, ['subject', 'purpose', 'change', 'change_id'], tuples)
  return new Set(rows.map(revocationKey))
}

export async function saveConsent(
  tx: Transaction,
  changed: Iterable<Subject>,
  changes: ConsentChange[],
): Promise<void> {
  const rows = [...changed].map(({ key, id, consent }) => ({
    key,
    subject_id: id,
    consent: consent.serialise(),
  }))
  await tx.insert(existingSubjects, rows, 'replace')
  await tx.insert(consentChanges, changes, 'keep')
}
