import { setImmediate } from 'node:timers/promises'
import type { Database, Transaction } from '../../storage/db/database.ts'
import { createTables, type DatabaseSchema } from '../../storage/db/schema.ts'
import { type NewRow, type Row, type Table, table } from '../../storage/db/table.ts'
import { isSnapshot } from '../../storage/questions/question.ts'
import type { SubjectId } from '../identity/identifiers.ts'
import { Consent } from './consent.ts'
import { merges, mergesFrom } from './merges.ts'

/**
 * Other tables refer to a person by `key`, and locks are taken by `origin`, their first pseudonym. Both stay
 * the same when a salt rotation changes `subject_id`. `generation` is that salt's, and 0 before any rotation.
 * On a channel that central only dry-runs, the person is a separate subject, in the `sandbox` named after
 * that channel. An erased subject's row stays, with null for `consent`, to stop a writer that already had the
 * pseudonym.
 */
export const subjects = table(
  'subjects',
  {
    key: 'serial',
    origin: 'text',
    subject_id: 'text',
    generation: 'integer',
    sandbox: 'text',
    consent: 'text?',
    // The mark of the replica whose memory holds this subject. Whoever else locks the row removes it.
    cached_by: 'integer?',
  },
  ['key'],
  {
    columns: ['origin', 'sandbox'],
    unique: true,
  },
)

/**
 * Every pseudonym that is not its person's first. Each is stored here before identity mapping hands it out.
 */
const aliases = table('subject_aliases', { subject_id: 'text', origin: 'text', generation: 'integer' }, [
  'subject_id',
])
export type Alias = NewRow<typeof aliases>

/** The `sandbox` of everything that has real effects. */
export const REAL = ''

/** Returns the sandbox that a channel's events go to, given the channels that central acts on. */
export function sandboxOf(channel: string, actedOn: string[]): string {
  return actedOn.includes(channel) ? REAL : channel
}

const { cached_by: _, ...firstColumns } = subjects.columns
/** The same table, for writing rows whose key is already known. */
const existingSubjects = table('subjects', { ...firstColumns, key: 'integer' }, ['key'])

/**
 * Every change of consent that took effect. A revocation that is found here has been applied, and is never
 * applied again.
 */
export const consentChanges = table(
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
export type ConsentChangeRow = NewRow<typeof consentChanges> & { change: 'grant' | 'revoke' }

export const subjectsSchema: DatabaseSchema = {
  name: 'subjects',
  migrations: [
    createTables({ ...subjects, columns: firstColumns }, aliases, consentChanges),
    (tx, { types }) =>
      tx.on(subjects).schema.alterTable('subjects').addColumn('cached_by', types.integer).execute(),
    createTables(merges),
  ],
}

export interface Subject {
  key: number
  id: SubjectId
  /** The person's first pseudonym, which no rotation changes. */
  origin: SubjectId
  generation: number
  sandbox: string
  consent: Consent
}

function subjectOf({ key, subject_id, origin, generation, sandbox, consent }: Row<typeof subjects>): Subject {
  return {
    key,
    id: subject_id as SubjectId,
    origin: origin as SubjectId,
    generation,
    sandbox,
    consent: new Consent(consent as string),
  }
}

function rowOf({ key, id, origin, generation, sandbox, consent }: Subject): NewRow<typeof existingSubjects> {
  return { key, origin, subject_id: id, generation, sandbox, consent: consent.serialise() }
}

export async function markCached(tx: Transaction, keys: number[], cached_by: number | null): Promise<void> {
  await tx.update(
    subjects,
    keys.map((key) => ({ key, cached_by })),
  )
}

/** Locks subjects, and returns those that have not been erased. The keys must all differ. */
async function lockRows(tx: Transaction, keys: Iterable<number>): Promise<Map<number, Subject>> {
  const rows = await tx.find(
    subjects,
    ['key'],
    Array.from(keys, (key) => [key]),
    { lock: true },
  )
  const living = new Map<number, Subject>()
  const cached: number[] = []
  for (const row of rows) {
    if (row.consent !== null) living.set(row.key, subjectOf(row))
    if (row.cached_by !== null) cached.push(row.key)
  }
  if (!isSnapshot(tx)) await markCached(tx, cached, null)
  return living
}

/** Returns the person's first pseudonym for each given pseudonym, of any generation. */
export async function aliasesOf(tx: Transaction, ids: string[]): Promise<Alias[]> {
  const rows = await tx.find(
    aliases,
    ['subject_id'],
    ids.map((id) => [id]),
  )
  const found = new Map(rows.map((row) => [row.subject_id, row]))
  return ids.map((id) => found.get(id) ?? { subject_id: id, origin: id, generation: 0 })
}

/** As `aliasesOf`, but an id that has been merged gets the `origin` of the person. This is for readers that take no lock. */
export async function personAliasesOf(tx: Transaction, ids: string[]): Promise<Alias[]> {
  const own = await aliasesOf(tx, ids)
  const merged = await mergesFrom(
    tx,
    own.map(({ origin }) => origin),
  )
  const people = new Map(merged.map(({ origin, into_origin }) => [origin, into_origin]))
  return own.map((alias) => ({ ...alias, origin: people.get(alias.origin) ?? alias.origin }))
}

/**
 * Locks and returns all the subjects of each person. A transaction may change data about a person only while
 * it holds this lock. A missing subject is created in each `wanted` sandbox, starting from the real consent.
 * Someone who was erased has no subjects. Any pseudonym of a person finds them, and a newer one replaces the
 * stored one. Someone who was merged has the subjects of the person whom they joined. The subjects of `others`
 * are locked along with them, and each is put in its place there.
 */
export async function lockSubjects(
  tx: Transaction,
  wanted: ReadonlyMap<SubjectId, readonly string[]>,
  others: Map<number, Subject | undefined> = new Map(),
): Promise<Map<SubjectId, Subject[]>> {
  const asked = await aliasesOf(tx, [...wanted.keys()])
  const locked = new Map<string, Subject[]>()
  const erased = new Set<string>()
  const mergedInto = new Map<string, string>()
  const rowsOf = (origins: string[]) =>
    tx.find(
      subjects,
      ['origin'],
      Array.from(new Set(origins), (origin) => [origin]),
      { columns: ['key', 'origin', 'consent'] },
    )
  /** Returns the people into whom these have been merged. A merged subject is marked as an erased one is. */
  const follow = async (gone: { origin: string }[]): Promise<string[]> => {
    const fresh = gone.map(({ origin }) => origin).filter((origin) => !erased.has(origin))
    for (const origin of fresh) erased.add(origin)
    const found = await mergesFrom(tx, fresh)
    for (const { origin, into_origin } of found) mergedInto.set(origin, into_origin)
    return found.map(({ into_origin }) => into_origin).filter((origin) => !locked.has(origin))
  }
  const lock = async (origins: string[], more: number[] = []): Promise<void> => {
    let rows = await rowsOf(origins)
    // Merges are followed before the lock too, so that all rows are locked in one order.
    const targets = await follow(rows.filter(({ consent }) => consent === null))
    if (targets.length > 0) rows = await rowsOf([...origins, ...targets])
    const living = await lockRows(
      tx,
      more.concat(rows.flatMap(({ key }) => (others.has(key) && more.length > 0 ? [] : key))),
    )
    for (const key of more) others.set(key, living.get(key))
    const overtaking = await follow(rows.filter(({ key }) => !living.has(key)))
    for (const { key, origin } of rows) {
      const subject = (others.get(key) ?? living.get(key)) as Subject
      if (!erased.has(origin)) locked.set(origin, [...(locked.get(origin) ?? []), subject])
    }
    const unlocked = overtaking.filter((origin) => !locked.has(origin))
    if (unlocked.length > 0) await lock(unlocked)
  }
  const personOf = (origin: string): string =>
    mergedInto.has(origin) ? personOf(mergedInto.get(origin) as string) : origin
  await lock(
    asked.map(({ origin }) => origin),
    [...others.keys()],
  )

  const missing: NewRow<typeof subjects>[] = []
  for (const alias of asked) {
    const origin = personOf(alias.origin)
    if (erased.has(origin)) continue
    const own = locked.get(origin) ?? []
    for (const sandbox of wanted.get(alias.subject_id as SubjectId) ?? []) {
      if (own.some((subject) => subject.sandbox === sandbox)) continue
      const real = own.find((subject) => subject.sandbox === REAL)
      const names = real && origin !== alias.origin ? rowOf(real) : alias
      missing.push({ ...names, sandbox, consent: real?.consent.serialise() ?? Consent.NONE, cached_by: null })
    }
  }
  await tx.insert(subjects, missing, 'keep')
  for (const { origin } of missing) locked.delete(origin)
  await lock(missing.map(({ origin }) => origin))

  const people = new Map<SubjectId, Subject[]>()
  const renamed = new Set<Subject>()
  for (const { origin, subject_id, generation } of asked) {
    const own = locked.get(personOf(origin)) ?? []
    people.set(subject_id as SubjectId, own)
    for (const subject of mergedInto.has(origin) ? [] : own)
      if (subject.generation < generation) renamed.add(Object.assign(subject, { id: subject_id, generation }))
  }
  await tx.insert(existingSubjects, Array.from(renamed, rowOf), 'replace')
  return people
}

/** Gives people their new pseudonyms. The old ones still find them. */
export async function renameSubjects(tx: Transaction, renamings: Alias[]): Promise<void> {
  await tx.insert(aliases, renamings, 'keep')
  await lockSubjects(tx, new Map(renamings.map(({ subject_id }) => [subject_id as SubjectId, []])))
}

/** Locks subjects by their keys. One that has been erased is missing from the result. */
export const lockByKeys = (tx: Transaction, keys: number[]): Promise<Map<number, Subject>> =>
  lockRows(tx, new Set(keys))

/**
 * Reads subjects for callers that change nothing that ingest caches, so even with `lock` they stay in its cache.
 * An erased subject is missing from the result.
 */
export async function readByKeys(
  tx: Transaction,
  keys: number[],
  { lock = false } = {},
): Promise<Map<number, Subject>> {
  const tuples = [...new Set(keys)].map((key) => [key])
  const rows = await tx.find(subjects, ['key'], tuples, { lock })
  return new Map(rows.filter(({ consent }) => consent !== null).map((row) => [row.key, subjectOf(row)]))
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
    .select('key')
    .where('key', '>', after)
    .where('sandbox', '=', sandbox)
    .orderBy('key')
    .limit(size)
    .execute()
  const locked = await lockRows(
    tx,
    page.map(({ key }) => key),
  )
  return { subjects: [...locked.values()], next: page[size - 1]?.key }
}

const PAGE = 200

/**
 * Visits all the subjects of a sandbox. Each page has its own transaction, so ingest never waits for more
 * than one page.
 */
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

export async function storedSandboxes(tx: Transaction): Promise<string[]> {
  const rows = await tx.on(subjects).selectFrom('subjects').select('sandbox').distinct().execute()
  return rows.map(({ sandbox }) => sandbox)
}

export async function countSubjects(tx: Transaction): Promise<number> {
  const query = tx
    .on(subjects)
    .selectFrom('subjects')
    .where('sandbox', '=', REAL)
    .where('consent', 'is not', null)
  return (await query.select(({ fn }) => fn.countAll<number>().as('count')).executeTakeFirstOrThrow()).count
}

/**
 * Returns the changes of consent in the order in which they were applied. Changes of one transaction with no
 * event between them are ordered by their own times.
 */
export async function consentHistories(tx: Transaction, keys: number[]): Promise<ConsentChangeRow[]> {
  const rows = (await tx.find(
    consentChanges,
    ['subject'],
    keys.map((key) => [key]),
  )) as ConsentChangeRow[]
  return rows.sort(
    (a, b) =>
      a.arrival - b.arrival || a.recorded_at - b.recorded_at || (a.changed_at ?? 0) - (b.changed_at ?? 0),
  )
}

export type RevocationKey = Pick<ConsentChangeRow, 'subject' | 'purpose' | 'change_id'>

export const revocationKey = ({ subject, purpose, change_id }: RevocationKey): string =>
  `${subject}\n${purpose}\n${change_id}`

/** Returns the keys of those revocations that have already been applied. */
export async function appliedRevocations(
  tx: Transaction,
  revocations: RevocationKey[],
): Promise<Set<string>> {
  const tuples = revocations.map(({ subject, purpose, change_id }) => [subject, purpose, 'revoke', change_id])
  const rows = await tx.find(consentChanges, ['subject', 'purpose', 'change', 'change_id'], tuples)
  return new Set(rows.map(revocationKey))
}

/**
 * Returns the tables that hold data about people. They are found by their `subject` column, so that none can
 * be forgotten.
 */
export async function personalTables(tx: Transaction): Promise<Table[]> {
  return (await tx.tables()).filter(({ columns }) => columns.subject === 'integer')
}

/** Marks locked subjects as erased. From this commit on, no lock returns them. */
export function markErased(tx: Transaction, erased: Subject[]): Promise<void> {
  const rows = erased.map((subject) => ({ ...rowOf(subject), consent: null }))
  return tx.insert(existingSubjects, rows, 'replace')
}

export async function saveConsent(
  tx: Transaction,
  changed: Iterable<Subject>,
  changes: ConsentChangeRow[],
): Promise<void> {
  await tx.insert(existingSubjects, Array.from(changed, rowOf), 'replace')
  await tx.insert(consentChanges, changes, 'keep')
}
