import { rejected } from '../../../protocols/telemetry/receipt.ts'
import { newRecordId } from '../../audit/log.ts'
import type { IdentityClient } from '../../people/identity/callers.ts'
import type { Journal } from '../../people/identity/journal.ts'
import type { Tombstone } from '../../people/identity/tombstones.ts'
import type { Enrolments, ValidItem } from './group.ts'
import { revocationIds } from './group-processor.ts'
import type { ValidatedConsent } from './validate.ts'

export const ERASED = rejected(
  'erased',
  'the person was erased; only a grant with a later changed_at enrols them again',
)

/** The time that must be after an erasure for a grant to undo it. No grant was made after a relay took it. */
export const askedAt = ({ grantedAt, statedGrant }: ValidatedConsent): number =>
  Math.min(grantedAt, statedGrant?.queuedAt ?? Infinity)

interface Context {
  identities: IdentityClient<'ingest'>
  journal: Journal | undefined
  now: number
}

/**
 * Applies past erasures to a group's items. It returns the items in their order, with undefined for each one
 * that an erasure has made void, and without the grants and revocations that a tombstone overrides.
 */
export async function applyTombstones(
  items: ValidItem[],
  enrolments: Enrolments,
  { identities, journal, now }: Context,
): Promise<(ValidItem | undefined)[]> {
  if (![...enrolments.values()].some(({ tombstone }) => tombstone)) return items
  const digests = await identities.marks(
    items.flatMap((item) => {
      const status = enrolments.get(item.person)
      if (!status?.tombstone || item.kind !== 'consent') return []
      const { handle } = status
      return item.revocations.flatMap((purpose) =>
        revocationIds(item).map((change_id) => ({ handle, purpose, change_id })),
      )
    }),
  )

  const moved: Tombstone[] = []
  const live = items.map((item): ValidItem | undefined => {
    const { pseudonym, tombstone } = enrolments.get(item.person) ?? {}
    if (!tombstone || item.kind === 'merge') return item
    const { lookup, erased_at } = tombstone
    const isVoid = (time: number): boolean => !pseudonym || time <= erased_at
    if (item.kind === 'event') return isVoid(item.emittedAt) ? undefined : item
    if (item.kind === 'contact') return item.email !== null && isVoid(item.changedAt ?? 0) ? undefined : item
    if (item.kind === 'profile') return isVoid(item.changedAt ?? 0) ? undefined : item

    const own = item.revocations.map(() => digests.splice(0, revocationIds(item).length))
    const isNew = own.map((some) => !some.some((digest) => tombstone.revocations.includes(digest)))
    const revocations = item.revocations.filter((_, at) => isNew[at])
    // A revocation does not enrol an erased person again. It moves their tombstone forward, so that an older
    // grant that is still on its way is void.
    if (revocations.length > 0 && !pseudonym)
      moved.push({ lookup, erased_at: item.revokedAt, revocations: own.filter((_, at) => isNew[at]).flat() })
    const grantsNothing = item.grants.length > 0 && isVoid(askedAt(item))
    return { ...item, revocations, ...(grantsNothing && { grants: [], result: ERASED }) }
  })
  await journal?.appendErasures(
    moved.map((tombstone) => ({ erasure_id: newRecordId(now), subject_id: null, tombstone })),
  )
  await identities.raiseTombstones(moved)
  return live
}
