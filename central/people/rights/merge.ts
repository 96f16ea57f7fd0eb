import type { MergeResult } from '../../../protocols/admin/rights.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { asWritten, Identity, isAnonymous } from '../../../protocols/telemetry/ids.ts'
import type { ItemResult } from '../../../protocols/telemetry/receipt.ts'
import { instant } from '../../../protocols/time.ts'
import { appendRecords } from '../../audit/log.ts'
import type { RetentionPolicies } from '../../events/retention/policies.ts'
import type { EnrolmentStatus } from '../identity/enrolment.ts'
import type { Pseudonym, SubjectId } from '../identity/identifiers.ts'
import { INTO_GUEST, lockParties, MERGE_OF_ERASED, mergePeople } from '../merging/merge.ts'
import { mergesInto } from '../subjects/merges.ts'
import { consentHistories, lockSubjects, type Subject } from '../subjects/subjects.ts'
import { describeChange } from './consent.ts'
import { type RightsContext, rightsEntry } from './context.ts'

export type MergingContext = RightsContext & { retention: RetentionPolicies }

const refusal = ({ reason, detail = '' }: ItemResult): PulseError =>
  new PulseError(reason as 'erased' | 'already_merged' | 'merge_not_allowed', detail)

/** An unknown id is refused, because a mistyped one could never be taken back. */
function pseudonymIn({ pseudonym, tombstone }: EnrolmentStatus, which: string): Pseudonym {
  if (pseudonym) return pseudonym
  if (tombstone) throw refusal(MERGE_OF_ERASED)
  throw new PulseError('not_found', `central knows nobody by the id to merge ${which}; check its spelling`)
}

/** Merges two people for an operator. A `from` that no account has, and that a guest has, means that guest. */
export async function mergeByHand(
  rights: MergingContext,
  { from, into }: Record<'from' | 'into', Identity>,
  actor: string,
): Promise<MergeResult> {
  const { database, identity, retention, journal, clock } = rights
  if (isAnonymous(into)) throw refusal(INTO_GUEST)
  const guest = isAnonymous(from) ? from : Identity.parse({ anonymous_id: from })
  const [asGiven, asGuest, target] = (await identity.rights.standings([from, guest, into], 'merge')) as [
    EnrolmentStatus,
    EnrolmentStatus,
    EnrolmentStatus,
  ]
  const isGuest = isAnonymous(from) || !(asGiven.pseudonym ?? asGiven.tombstone)
  const pair = [pseudonymIn(isGuest ? asGuest : asGiven, 'from'), pseudonymIn(target, 'into')]

  return database.transaction(async (tx) => {
    const [parties, now] = [await lockParties(tx, pair), clock()]
    const merge = { ...parties, isGuest, mergedAt: now }
    const [result] = (await mergePeople(tx, [merge], { retention, journal, now })) as [ItemResult]
    if (result.status === 'rejected') throw refusal(result)
    const [{ id: subject_id }, merged] = [parties.into.subjects[0] as Subject, result.status === 'applied']
    if (merged) {
      const merged_subject_id = parties.from.subjects[0]?.id
      await appendRecords(tx, [rightsEntry('data.merged', now, { subject_id, merged_subject_id, actor })])
    }
    return { subject_id, merged }
  })
}

/** Describes the ids that have been merged into a person, for their export. */
export async function mergedIdsOf({ database, identity }: RightsContext, id: SubjectId) {
  const { rows, changes } = await database.transaction(async (tx) => {
    const rows = await mergesInto(tx, (await lockSubjects(tx, new Map([[id, []]]))).get(id) ?? [])
    const keys = rows.map(({ former_key }) => former_key)
    return { rows, changes: await consentHistories(tx, keys) }
  })
  const ids = []
  for (const { origin, former_key, merged_at } of rows.sort((a, b) => a.former_key - b.former_key)) {
    const held = await identity.rights.holdingsOf(origin as SubjectId, 'export')
    ids.push({
      identity: held?.identity ? asWritten(held.identity) : null,
      merged_at: instant(merged_at),
      pseudonyms: held?.pseudonyms ?? [],
      consent_history: changes.filter(({ subject }) => subject === former_key).map(describeChange),
    })
  }
  return ids
}
