import { setImmediate } from 'node:timers/promises'
import type { Database, Transaction } from '../db/database.ts'
import { createTables, type Schema } from '../db/schema.ts'
import { type NewRow, type Table, table } from '../db/table.ts'
import type { SubjectId } from '../identity/mapping.ts'
import { Consent } from './consent.ts'

/**
 * Other tables refer to a person by `key`, which stays when a new salt changes the pseudonym. On a channel
 * that central only dry-runs, the person is another subject, in the `sandbox` named after that channel.
 * An erased subject's row stays, with null for `consent`, to stop a writer that already had the pseudonym.
 */
const subjects = table(
  'subjects',
  { key: 'serial', subject_id: 'text', sandbox: 'text', consent: 'text?' },
  ['key'],
  {
    columns: ['subject_id', 'sandbox'],
    unique: true,
  },
)

/** The `sandbox` of everything that has real effects. */
export const REAL = ''

/** Where a channel's events go, given the channels that central acts on. */
export function sandboxOf(channel: string, actedOn: string[]): string {
  return actedOn.includes(channel) ? REAL : channel
}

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
    // How many events the subject had had, which places the change among those of one transaction.
    arrival: 'integer',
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
  sandbox: string
  consent: Consent
}

/** Locks all of each person's subjects, in sorted order so that two replicas never wait for each other. */
async function lockRows(tx: Transaction, ids: string[]): Promise<{ living: Subject[]; erased: Set<string> }> {
  const rows = await tx.find(
    subjects,
    ['subject_id'],
    ids.toSorted().map((id) => [id]),
    { lock: true },
  )
  const erased = new Set(rows.filter(({ consent }) => consent === null).map(({ subject_id }) => subject_id))
  const living = rows
    .filter(({ subject_id }) => !erased.has(subject_id))
    .map(({ key, subject_id, sandbox, consent }) => {
      return { key, id: subject_id as SubjectId, sandbox, consent: new Consent(consent as string) }
    })
  return { living, erased }
}

/**
 * Holding a subject's row is what allows a transaction to change anything about that person. Returns all
 * the subjects of each person. One is made in each sandbox that is `wanted`, starting from the real consent.
 * Someone who was erased has none.
 */
export async function lockSubjects(
  tx: Transaction,
  wanted: ReadonlyMap<SubjectId, readonly string[]>,
): Promise<Map<SubjectId, Subject[]>> {
  const locked = new Map<SubjectId, Subject[]>()
  const lock = async (ids: SubjectId[]): Promise<Set<string>> => {
    for (const id of ids) locked.set(id, [])
    const { living, erased } = await lockRows(tx, ids)
    for (const subject of living) locked.get(subject.id)?.push(subject)
    return erased
  }
  const erased = await lock([...wanted.keys()])

  const missing: NewRow<typeof subjects>[] = []
  for (const [subject_id, held] of locked) {
    if (erased.has(subject_id)) continue
    for (const sandbox of wanted.get(subject_id) ?? []) {
      if (held.some((subject) => subject.sandbox === sandbox)) continue
      const real = held.find((subject) => subject.sandbox === REAL)
      missing.push({ subject_id, sandbox, consent: real?.consent.serialise() ?? Consent.NONE })
    }
  }
  await tx.insert(
    subjects,
    missing.sort((a, b) => (a.subject_id < b.subject_id ? -1 : 1)),
    'keep',
  )
  await lock([...new Set(missing.map(({ subject_id }) => subject_id as SubjectId))])
  return locked
}

/** Locks subjects by their keys. One that has been erased is missing from the result. */
export async function lockByKeys(tx: Transaction, keys: number[]): Promise<Map<number, Subject>> {
  const tuples = [...new Set(keys)].map((key) => [key])
  const rows = await tx.find(subjects, ['key'], tuples, { columns: ['subject_id'] })
  const locked = await lockSubjects(tx, new Map(rows.map(({ subject_id }) => [subject_id as SubjectId, []])))
  return new Map([...locked.values()].flat().map((subject) => [subject.key, subject]))
}

/** Locks the subjects that follow the key `after`. `next` is where the next page starts, if there may be one. */
export async function lockPage(
  tx: Transaction,
  after: number,
  size: number,
  sandbox: string = REAL,
): Promise<{ subjects: Subject[]; next: number | undefined }> {
  const page = await tx
    .on(subjects)
    .selectFrom('subjects')
    .select(['key', 'subject_id'])
    .where('key', '>', after)
    .where('sandbox', '=', sandbox)
    .orderBy('key')
    .limit(size)
    .execute()
  const locked = await lockRows(
    tx,
    page.map(({ subject_id }) => subject_id),
  )
  return {
    subjects: locked.living.filter((subject) => subject.sandbox === sandbox),
    next: page[size - 1]?.key,
  }
}

const PAGE = 200

/** Each page has a transaction of its own, so ingest never waits for more than one. */
export async function everyPage(
  database: Database,
  sandbox: string,
  visit: (tx: Transaction, page: Subject[]) => Promise<void>,
): Promise<void> {
  for (let after: number | undefined = 0; after !== undefined; await setImmediate()) {
    const start: number = after
    after = await database.transaction(async (tx) => {
      const { subjects, next } = await lockPage(tx, start, PAGE, sandbox)
      await visit(tx, subjects)
      return next
    })
  }
}

export async function countSubjects(tx: Transaction): Promise<number> {
  const query = tx
    .on(subjects)
    .selectFrom('subjects')
    .where('sandbox', '=', REAL)
    .where('consent', 'is not', null)
  return (await query.select(({ fn }) => fn.countAll<number>().as('count')).executeTakeFirstOrThrow()).count
}

/** In the order in which they applied. Those of one transaction with no event between them go by their own times. */
export async function consentHistories(tx: Transaction, keys: number[]): Promise<ConsentChange[]> {
  const rows = (await tx.find(
    consentChanges,
    ['subject'],
    keys.map((key) => [key]),
  )) as ConsentChange[]
  return rows.sort(
    (a, b) =>
      a.arrival - b.arrival || a.recorded_at - b.recorded_at || (a.changed_at ?? 0) - (b.changed_at ?? 0),
  )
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

/** The tables that hold anything of a person. They are found by their column, so that none can be forgotten. */
export async function personalTables(tx: Transaction): Promise<Table[]> {
  return (await tx.tables()).filter(({ columns }) => columns.subject === 'integer')
}

/** From this commit on, no lock returns these subjects. They must be locked. */
export function markErased(tx: Transaction, erased: Subject[]): Promise<void> {
  const rows = erased.map(({ key, id, sandbox }) => ({ key, subject_id: id, sandbox, consent: null }))
  return tx.insert(existingSubjects, rows, 'replace')
}

export async function saveConsent(
  tx: Transaction,
  changed: Iterable<Subject>,
  changes: ConsentChange[],
): Promise<void> {
  const rows = [...changed].map(({ key, id, sandbox, consent }) => ({
    key,
    sandbox,
    subject_id: id,
    consent: consent.serialise(),
  }))
  await tx.insert(existingSubjects, rows, 'replace')
  await tx.insert(consentChanges, changes, 'keep')
}
