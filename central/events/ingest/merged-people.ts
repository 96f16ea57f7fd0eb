import { isAnonymous } from '../../../protocols/telemetry/ids.ts'
import type { ItemResult } from '../../../protocols/telemetry/receipt.ts'
import type { EnrolmentStatus } from '../../people/identity/enrolment.ts'
import type { Person, SubjectId } from '../../people/identity/identifiers.ts'
import type { RefusalEntry } from '../../people/identity/journal.ts'
import {
  type Merge,
  type MergeContext,
  mergedAmong,
  mergePeople,
  type Party,
  resultWithoutChange,
} from '../../people/merging/merge.ts'
import { inheritLateRefusals } from '../../people/merging/refusals.ts'
import { Consent } from '../../people/subjects/consent.ts'
import { type MergeRow, mergesInto } from '../../people/subjects/merges.ts'
import { appliedRevocations, type Subject } from '../../people/subjects/subjects.ts'
import type { Transaction } from '../../storage/db/database.ts'
import type { Enrolments, ValidItem } from './group.ts'
import { revocationIds } from './group-processor.ts'
import type { ValidatedMerge } from './merge-items.ts'
import { ERASED } from './tombstones.ts'
import type { ValidatedConsent, ValidatedEvent } from './validate.ts'

// Applies a group that merges people, or that has items under ids which were merged before.

export type PlainItem = Exclude<ValidItem, ValidatedMerge>

/** A group's people, all of whom are locked. */
export interface LockedPeople {
  enrolments: Enrolments
  people: Map<SubjectId, Subject[]>
  knownAs(person: Person): Subject | undefined
}

/** Applies items that are not merges, and returns their results. Unless `isLast`, it decides on them too. */
export type ApplyRound = (items: (PlainItem | undefined)[], isLast: boolean) => Promise<ItemResult[]>

const OUTDATED: ItemResult = {
  status: 'outdated',
  detail: "this id has been merged; send the grant, address or profile under the account's own identity",
}

/**
 * An event that was on its way during the merge may be older than the account's grant. It is taken if the id's own
 * consent held when it was emitted, and the account's holds now. `Consent.holds` compares the grant with `statedAt`.
 */
function eventOfPerson(event: ValidatedEvent, merged: MergeRow, { consent }: Subject): ValidatedEvent {
  const [{ purposes, emittedAt, statedAt }, former] = [event, new Consent(merged.consent)]
  const wasAllowed = purposes.every(
    (purpose) =>
      former.holds(purpose, emittedAt, statedAt) &&
      (consent.revokedAt(purpose.name) ?? -Infinity) < emittedAt,
  )
  return { ...event, tenant: undefined, statedAt: wasAllowed ? Infinity : statedAt }
}

/**
 * Returns the purposes that an item revokes for the first time. A revocation is stored with the subject that its id
 * led to at the time, which may be any that has been merged since.
 */
async function newRevocations(tx: Transaction, item: ValidatedConsent, merged: MergeRow): Promise<string[]> {
  if (item.isGuestOnly || item.revocations.length === 0) return []
  const former = await mergesInto(tx, [{ key: merged.subject }])
  const fresh: string[] = []
  for (const purpose of item.revocations) {
    const keys = former.flatMap(({ former_key: subject }) =>
      revocationIds(item).map((change_id) => ({ subject, purpose, change_id })),
    )
    if ((await appliedRevocations(tx, keys)).size === 0) fresh.push(purpose)
  }
  return fresh
}

/** What becomes of an item under a merged id: the person's own item, or a result, with any refusals to inherit. */
type Translation = { item: PlainItem } | { result: ItemResult; refusals?: RefusalEntry[] }

/**
 * Only an account's id speaks for the person, and only from the merge on. Under any other, events count and refusals
 * are inherited, but nothing is granted, changed or deleted.
 */
async function translate(
  tx: Transaction,
  item: PlainItem,
  merged: MergeRow,
  subject: Subject,
): Promise<Translation> {
  if (item.kind === 'event') return { item: eventOfPerson(item, merged, subject) }
  const since = merged.is_guest ? Infinity : merged.merged_at
  if (item.kind !== 'consent') return (item.changedAt ?? -Infinity) > since ? { item } : { result: OUTDATED }

  const grants = item.grantedAt > since ? item.grants : []
  const result = grants.length < item.grants.length ? OUTDATED : item.result
  const revocations = await newRevocations(tx, item, merged)
  if (item.revokedAt >= since) return { item: { ...item, tenant: undefined, grants, revocations, result } }
  const { revocationId: change_id, revokedAt: revoked_at, source } = item
  const refusal = { kind: 'refusal' as const, subject_id: merged.origin, change_id, revoked_at, source }
  return { result, refusals: revocations.map((purpose) => ({ ...refusal, purpose })) }
}

/**
 * Applies items in order, and returns their results. A merge or an inherited refusal changes what later items see, so
 * the items go in rounds. Each round takes, for every person, the items up to their next such change, and then makes
 * those changes. A group with neither takes one round.
 */
export async function applyInRounds(
  tx: Transaction,
  items: (ValidItem | undefined)[],
  { enrolments, people, knownAs }: LockedPeople,
  context: MergeContext,
  apply: ApplyRound,
): Promise<ItemResult[]> {
  let mergedIds = await mergedAmong(tx, people)
  if (mergedIds.size === 0 && !items.some((item) => item?.kind === 'merge'))
    return apply(items as (PlainItem | undefined)[], true)

  const partyOf = (person: Person): Party => {
    const { handle, pseudonym } = (enrolments.get(person) ?? {}) as EnrolmentStatus
    const [id, known] = [pseudonym?.subject_id as SubjectId, knownAs(person)]
    return { handle, subjects: known ? [known] : (people.get(id) ?? []), merged: mergedIds.get(id) }
  }
  const results: ItemResult[] = items.map(() => ERASED)
  let waiting = items.flatMap((item, index) => (item ? { item, index } : []))
  while (waiting.length > 0) {
    const plain = new Map<number, PlainItem>()
    const merges = new Map<number, Merge>()
    const inheritances: { party: Party; refusals: RefusalEntry[] }[] = []
    const changing = new Set<string>()
    const later: typeof waiting = []
    for (const { item, index } of waiting) {
      const party = partyOf(item.person)
      const from = item.kind === 'merge' ? partyOf(item.from) : party
      const origins = [party, from].flatMap(({ subjects }) => subjects[0]?.origin ?? [])
      if (origins.some((origin) => changing.has(origin))) later.push({ item, index })
      else if (item.kind === 'merge') {
        const merge = { from, into: party, isGuest: isAnonymous(item.from), mergedAt: item.mergedAt }
        const result = item.outcome ?? resultWithoutChange(merge)
        if (result) {
          results[index] = result
          continue
        }
        merges.set(index, merge)
      } else {
        const [subject] = party.subjects
        const made = party.merged && subject ? await translate(tx, item, party.merged, subject) : { item }
        if ('item' in made) plain.set(index, made.item)
        else results[index] = made.result
        if (!('refusals' in made && made.refusals?.length)) continue
        inheritances.push({ party, refusals: made.refusals })
      }
      for (const origin of origins) changing.add(origin)
    }

    const applied = await apply([...plain.values()], changing.size === 0)
    for (const [at, index] of [...plain.keys()].entries()) results[index] = applied[at] as ItemResult
    for (const { party, refusals } of inheritances)
      await inheritLateRefusals(tx, party.subjects, party.merged as MergeRow, refusals, context.now)
    await context.journal?.appendMerges(inheritances.flatMap(({ refusals }) => refusals))

    const outcomes = await mergePeople(tx, [...merges.values()], context)
    const joined = new Map<string | undefined, Subject[]>()
    for (const [at, [index, { from, into }]] of [...merges].entries()) {
      results[index] = outcomes[at] as ItemResult
      if (outcomes[at]?.status === 'applied') joined.set(from.subjects[0]?.origin, into.subjects)
    }
    for (const [id, subjects] of people) people.set(id, joined.get(subjects[0]?.origin) ?? subjects)
    if (joined.size > 0 && later.length > 0) mergedIds = await mergedAmong(tx, people)
    waiting = later
  }
  return results
}
