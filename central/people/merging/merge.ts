import { type ItemResult, rejected } from '../../../protocols/telemetry/receipt.ts'
import { leaveCohorts, recheckCohorts } from '../../actions/cohort-members.ts'
import { noteDeletions } from '../../events/features/deletions.ts'
import { distinctValues } from '../../events/features/distinct-values.ts'
import { NO_LAYER, RunningFeatures } from '../../events/features/running.ts'
import { readFeatures, saveFeatures } from '../../events/features/store.ts'
import type { RetentionPolicies } from '../../events/retention/policies.ts'
import type { Transaction } from '../../storage/db/database.ts'
import { table } from '../../storage/db/table.ts'
import { type Handle, lookupIn, type SubjectId } from '../identity/identifiers.ts'
import type { Journal, MergeEntry } from '../identity/journal.ts'
import { type MergeRow, merges, mergesFrom, mergesInto } from '../subjects/merges.ts'
import {
  aliasesOf,
  consentHistories,
  lockSubjects,
  markErased,
  REAL,
  type Subject,
} from '../subjects/subjects.ts'
import { moveActions } from './actions.ts'
import { moveAssignments } from './experiments.ts'
import { moveHistory } from './history.ts'
import { inheritRefusals } from './refusals.ts'

/** An erasure takes all of a person's ids in one step, so their number is limited. */
export const MAX_MERGED_IDS = 1000

/** The tables whose rows only change their owner. No two subjects' rows in them can have the same key. */
export const MOVED_AS_THEY_ARE = [
  'decisions',
  'action_acks',
  'suppressing_reports',
  'mail_provider_ids',
  'devices',
  'device_allowances',
  'sender_statements',
]

/** An id, with the locked subjects that it leads to. */
export interface Party {
  handle: Handle
  /** All the subjects of the person, the real one among them. Someone who was erased has none. */
  subjects: Subject[]
  /** The id's row, if it has been merged before. */
  merged: MergeRow | undefined
}

export interface Merge {
  from: Party
  into: Party
  isGuest: boolean
  mergedAt: number
}

export interface MergeContext {
  retention: RetentionPolicies
  journal: Journal | undefined
  now: number
}

export const MERGE_OF_ERASED = rejected('erased', 'an id that was erased merges with nobody')
export const INTO_GUEST = rejected('merge_not_allowed', 'a merge goes into an account, and not into a guest')
const ALREADY_MERGED = rejected(
  'already_merged',
  'this id already belongs to another account, as it does on a shared computer',
)
const TOO_MANY = rejected('merge_not_allowed', `at most ${MAX_MERGED_IDS} ids can be merged into one person`)

const realOf = (subjects: Subject[]): Subject => subjects.find(({ sandbox }) => sandbox === REAL) as Subject

/** Returns the row of each of these pseudonyms that has been merged. The people that they lead to must be locked. */
export async function mergedAmong(
  tx: Transaction,
  people: ReadonlyMap<SubjectId, Subject[]>,
): Promise<Map<SubjectId, MergeRow>> {
  const ids: SubjectId[] = []
  for (const [id, [subject]] of people) if (subject && subject.id !== id) ids.push(id)
  const aliases = await aliasesOf(tx, ids)
  const rows = await mergesFrom(
    tx,
    aliases.map(({ origin }) => origin),
  )
  const byOrigin = new Map(rows.map((row) => [row.origin, row]))
  return new Map(
    aliases.flatMap(({ subject_id, origin }) =>
      byOrigin.has(origin) ? [[subject_id as SubjectId, byOrigin.get(origin) as MergeRow]] : [],
    ),
  )
}

/** Locks two people, whom identity mapping knows by these pseudonyms. */
export async function lockParties(
  tx: Transaction,
  pair: { handle: Handle; subject_id: SubjectId }[],
): Promise<Pick<Merge, 'from' | 'into'>> {
  const people = await lockSubjects(tx, new Map(pair.map(({ subject_id }) => [subject_id, [REAL]])))
  const merged = await mergedAmong(tx, people)
  const [from, into] = pair.map(({ handle, subject_id }) => {
    return { handle, subjects: people.get(subject_id) ?? [], merged: merged.get(subject_id) }
  }) as [Party, Party]
  return { from, into }
}

/** Returns the result of a merge that changes nothing, and otherwise nothing. */
export function resultWithoutChange({ from, into }: Pick<Merge, 'from' | 'into'>): ItemResult | undefined {
  const [[one], [other]] = [from.subjects, into.subjects]
  if (!one || !other) return MERGE_OF_ERASED
  if (one.origin === other.origin) return { status: 'duplicate' }
  return from.merged && ALREADY_MERGED
}

/** Moves all that one subject has done, and that was done for them, to another of the same sandbox. */
async function moveRows(tx: Transaction, from: Subject, into: Subject, context: MergeContext): Promise<void> {
  const { retention, now } = context
  const policy = await retention.policyOf(from.sandbox, now)
  await moveAssignments(tx, from.key, into.key, policy)

  const loaded = await readFeatures(tx, NO_LAYER, [from.key, into.key])
  const [theirs, own] = [from, into].map(({ key }) => ({ key, running: loaded.get(key) as RunningFeatures }))
  if (theirs && own && !theirs.running.isUntouched) {
    await moveHistory(tx, theirs, own, await retention.duplicateKeys())
    own.running.remainders?.hold()
    await tx.remove(distinctValues, ['subject'], [[from.key]])
    await saveFeatures(tx, loaded.set(from.key, new RunningFeatures(NO_LAYER, undefined)))
  }

  await moveActions(tx, from.key, into.key, policy)
  for (const name of MOVED_AS_THEY_ARE) {
    const update = tx.on(table(name, { subject: 'integer' }, [])).updateTable(name)
    await update.set({ subject: into.key }).where('subject', '=', from.key).execute()
  }
  await tx.remove(table('tenants', { subject: 'integer' }, ['subject']), ['subject'], [[from.key]])
}

/**
 * The entry lists the revocations that the person has made so far. A recovery must apply those before the merge,
 * where they delete nothing of the other's.
 */
async function entryOf(tx: Transaction, row: MergeRow, now: number): Promise<MergeEntry> {
  const changes = await consentHistories(tx, [row.subject])
  return {
    kind: 'merge',
    from: { lookup: lookupIn(row.handle as Handle), subject_id: row.origin },
    into: { lookup: lookupIn(row.into_handle as Handle), subject_id: row.into_origin },
    is_guest: row.is_guest === 1,
    merged_at: row.merged_at,
    recorded_at: now,
    after: changes.flatMap(({ change, purpose, change_id }) =>
      change === 'revoke' ? `${purpose} ${change_id}` : [],
    ),
  }
}

/**
 * Merges one locked person into another, and adds to `into.subjects` any sandbox that only `from` was in. What was
 * done or refused comes along. What was given does not: grants, the address, the profile and the tenant. The
 * entry must be in the journal before the commit.
 */
async function mergeOne(
  tx: Transaction,
  merge: Merge,
  context: MergeContext,
): Promise<ItemResult | MergeEntry> {
  const unchanged = resultWithoutChange(merge)
  if (unchanged) return unchanged
  const [{ from, into, isGuest, mergedAt }, { now }] = [merge, context]
  const [source, target] = [realOf(from.subjects), realOf(into.subjects)]
  const earlier = await mergesInto(tx, [source, target])
  if (earlier.length >= MAX_MERGED_IDS) return TOO_MANY

  const person = {
    subject: target.key,
    into_origin: target.origin,
    into_handle: into.merged?.into_handle ?? into.handle,
  }
  const row: MergeRow = {
    ...{ origin: source.origin, former_key: source.key, handle: from.handle, is_guest: Number(isGuest) },
    ...{ consent: source.consent.serialise(), ...person, merged_at: mergedAt, is_settled: 0 },
  }
  const followers = earlier
    .filter(({ subject }) => subject === source.key)
    .map((each) => ({ ...each, ...person, merged_at: Math.max(each.merged_at, mergedAt) }))
  await tx.insert(merges, [row, ...followers], 'replace')
  const entry = await entryOf(tx, row, now)

  const sandboxes = from.subjects.map(({ sandbox }) => sandbox)
  const lacking = sandboxes.filter((name) => !into.subjects.some(({ sandbox }) => sandbox === name))
  if (lacking.length > 0) {
    const all = (await lockSubjects(tx, new Map([[target.id, lacking]]))).get(target.id) ?? []
    into.subjects.push(...all.filter(({ sandbox }) => lacking.includes(sandbox)))
  }
  await leaveCohorts(tx, from.subjects, 'merge', now)
  await noteDeletions(tx, [{ reason: 'merge', subject_id: source.id, into_key: target.key }])
  for (const subject of into.subjects) {
    const theirs = from.subjects.find(({ sandbox }) => sandbox === subject.sandbox)
    if (theirs) await moveRows(tx, theirs, subject, context)
    await inheritRefusals(tx, subject, (theirs ?? source).consent.refusals, now)
  }
  await recheckCohorts(tx, [target.key])
  await markErased(tx, from.subjects)
  return entry
}

/** Makes merges of locked people, of whom none is in two of them, and returns each one's result. */
export async function mergePeople(
  tx: Transaction,
  wanted: Merge[],
  context: MergeContext,
): Promise<ItemResult[]> {
  const outcomes: (ItemResult | MergeEntry)[] = []
  for (const merge of wanted) outcomes.push(await mergeOne(tx, merge, context))
  await context.journal?.appendMerges(outcomes.filter((each) => 'kind' in each))
  return outcomes.map((each) => ('kind' in each ? { status: 'applied' } : each))
}
