import * as z from 'zod'
import type { Generation } from '../../../protocols/admin/identity.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { instant } from '../../../protocols/time.ts'
import type { SubjectId } from './identifiers.ts'
import {
  addSalt,
  ENROLMENT_LOCK,
  type OperationContext,
  type PersonRow,
  RESERVED,
  readSalt,
  rowsOf,
  subjectIdUnder,
  tuplesOf,
} from './store.ts'
import { identities, pseudonyms, salts } from './tables.ts'

const PAGE = 500

export async function listGenerations({ tx }: OperationContext): Promise<Generation[]> {
  const all = await tx.on(salts).selectFrom('salt_generations').selectAll().orderBy('generation').execute()
  const counts = await tx
    .on(identities)
    .selectFrom('identities')
    .select(({ fn }) => ['generation', fn.countAll<number>().as('people')])
    .groupBy('generation')
    .execute()
  return all.map(({ generation, created_at }) => ({
    generation,
    created_at: instant(created_at),
    people: counts.find((row) => row.generation === generation)?.people ?? 0,
  }))
}

/**
 * Adds a salt. From the commit on, new people get a pseudonym of that generation. Repeating the call changes
 * nothing.
 */
export async function rotateSalt(store: OperationContext, generation: number): Promise<null> {
  await store.tx.exclusive(ENROLMENT_LOCK)
  const latest = (await readSalt(store, 'latest')).generation
  if (generation > latest + 1) throw new PulseError('no_generation', `the latest generation is ${latest}`)
  await addSalt(store, generation)
  return null
}

export interface Renaming {
  /** The person's first pseudonym. */
  origin: SubjectId
  subject_id: SubjectId
  generation: number
}

export interface RenamingPage {
  renamings: Renaming[]
  /** Where the next page starts, if there may be one. */
  next: string | null
}

/**
 * Computes the pseudonyms of a page of people under the latest salt. These can be resolved, but are not yet
 * handed out.
 */
export async function prepareRenamings(store: OperationContext, after: string): Promise<RenamingPage> {
  const { tx, cipher } = store
  const { generation, salt } = await readSalt(store, 'latest')
  // A recovery renames everybody, and need not go through them if there was never a rotation.
  if (generation === 1) return { renamings: [], next: null }
  const page = await tx
    .on(identities)
    .selectFrom('identities')
    .select('lookup')
    .where('lookup', '>', after)
    .orderBy('lookup')
    .limit(PAGE)
    .execute()
  const lookups = tuplesOf(page.map(({ lookup }) => lookup))
  const behind = (await tx.find(identities, ['lookup'], lookups, { lock: true })).filter(
    (row) => row.generation !== RESERVED && row.generation < generation,
  )
  const renamed = ({ lookup, sealed }: PersonRow) => {
    return { lookup, generation, subject_id: subjectIdUnder(salt, cipher.unseal(sealed, lookup)) }
  }
  await tx.insert(pseudonyms, [...behind, ...behind.map(renamed)], 'keep')

  const origins = new Map<string, SubjectId>()
  const all = (await tx.find(pseudonyms, ['lookup'], lookups)).sort((a, b) => a.generation - b.generation)
  const renamings = all.flatMap(({ lookup, subject_id, generation }) => {
    const origin = origins.get(lookup)
    if (!origin) origins.set(lookup, subject_id as SubjectId)
    return origin ? { origin, subject_id: subject_id as SubjectId, generation } : []
  })
  return { renamings, next: page[PAGE - 1]?.lookup ?? null }
}

export const Renamed = z.object({ subject_id: z.string(), generation: z.int() })

/** Starts handing out prepared pseudonyms. Central must already have stored them. */
export async function commitRenamings(
  { tx }: OperationContext,
  renamings: z.infer<typeof Renamed>[],
): Promise<null> {
  const rows = await rowsOf(
    tx,
    renamings.map(({ subject_id }) => subject_id),
    true,
  )
  const changed = new Map<string, PersonRow>()
  for (const [index, { subject_id, generation }] of renamings.entries()) {
    const row = rows[index]
    if (row && (changed.get(row.lookup) ?? row).generation < generation)
      changed.set(row.lookup, { ...row, subject_id, generation })
  }
  await tx.insert(identities, [...changed.values()], 'replace')
  return null
}
