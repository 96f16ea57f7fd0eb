import type { MergeItem } from '../../../protocols/telemetry/batch.ts'
import { Identity, isAnonymous } from '../../../protocols/telemetry/ids.ts'
import { type ItemResult, inTheFuture, rejected } from '../../../protocols/telemetry/receipt.ts'
import type { IdentityClient } from '../../people/identity/callers.ts'
import type { EnrolmentStatus } from '../../people/identity/enrolment.ts'
import type { Person } from '../../people/identity/identifiers.ts'
import { INTO_GUEST, MERGE_OF_ERASED } from '../../people/merging/merge.ts'
import { REAL } from '../../people/subjects/subjects.ts'
import type { SenderClock } from './sender-clock.ts'

// Checks a batch's merges as far as that is possible before their people are enrolled and locked.

export interface ValidatedMerge {
  kind: 'merge'
  /** The account that the other id joins. */
  person: Person
  from: Identity
  /** The account that `from` stands for if there is no such guest. */
  orAccount: Identity | undefined
  mayMergeAccounts: boolean
  changedAt: number | undefined
  mergedAt: number
  /** Set once it is known that the merge changes nothing. Such a merge enrols nobody. */
  outcome?: ItemResult | undefined
}

interface Validation {
  version: unknown
  person?: Person | undefined
  isBackend?: boolean | undefined
  sender: SenderClock
}

/** Whoever can merge a victim's account into their own can read the victim's data, as only a backend may. */
const ONLY_GUESTS = rejected(
  'merge_not_allowed',
  'this key may merge only guests; to merge accounts, list it with `pulse registry propose --add-backend`',
)

export function validateMerge(
  { identity, merge: { from, previous_id }, changed_at }: MergeItem,
  { version, person, isBackend = false, sender }: Validation,
): ValidatedMerge | { kind: 'rejected'; result: ItemResult } {
  const stated = changed_at === undefined ? undefined : Date.parse(changed_at)
  let result: ItemResult | undefined
  if (person) result = rejected('source_not_allowed', 'only a service may merge people')
  else if (!version) result = rejected('malformed', 'a merge needs a batch with a contract_id')
  else if (isAnonymous(identity)) result = INTO_GUEST
  else if ((stated ?? -Infinity) > sender.limit) result = inTheFuture('changed_at')
  if (result) return { kind: 'rejected', result }
  return {
    kind: 'merge',
    person: identity,
    from: from ?? Identity.parse({ anonymous_id: previous_id }),
    orAccount: previous_id,
    mayMergeAccounts: isBackend,
    changedAt: stated && sender.correct(stated),
    mergedAt: sender.correct(stated ?? sender.signedAt),
  }
}

const isMerge = (item: { kind: string }): item is ValidatedMerge => item.kind === 'merge'

/** Returns the items with each merge's `from` settled, and with the result of each merge that cannot be made. */
export async function resolveMerges<Item extends { kind: string; person: Person }>(
  items: Item[],
  identities: IdentityClient<'ingest'>,
  sandbox: string,
): Promise<Item[]> {
  const wanted = items.filter((item): item is Item & ValidatedMerge => isMerge(item))
  if (wanted.length === 0) return items
  // A dry run merges nobody. A real merge holds in every sandbox.
  if (sandbox !== REAL)
    return items.map((item) => (isMerge(item) ? { ...item, outcome: { status: 'applied' } } : item))

  const people = [
    ...new Set(wanted.flatMap(({ person, from, orAccount = from }) => [person, from, orAccount])),
  ]
  const found = await identities.admit(people.map((person) => ({ person, enrols: false })))
  const statuses = new Map(people.map((person, at) => [person, found[at] as EnrolmentStatus]))
  const namedEarlier = new Set<Person>()
  const isKnown = (person: Person): boolean =>
    namedEarlier.has(person) || Boolean(statuses.get(person)?.pseudonym ?? statuses.get(person)?.tombstone)
  return items.map((item) => {
    if (!isMerge(item)) {
      namedEarlier.add(item.person)
      return item
    }
    const { person, orAccount, changedAt = -Infinity } = item
    const from = orAccount && !isKnown(item.from) && isKnown(orAccount) ? orAccount : item.from
    namedEarlier.add(person).add(from)
    // Someone who has come back after an erasure is a new person, whom an older merge does not concern.
    const isErased = (id: Person): boolean => {
      const { pseudonym, tombstone } = statuses.get(id) as EnrolmentStatus
      return tombstone !== null && (!pseudonym || changedAt <= tombstone.erased_at)
    }
    let result: ItemResult | undefined
    if (!isAnonymous(from) && !item.mayMergeAccounts && from !== person) result = ONLY_GUESTS
    else if (isErased(from) || isErased(person)) result = MERGE_OF_ERASED
    return { ...item, from, outcome: result }
  })
}
