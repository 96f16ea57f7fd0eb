import type { Identity } from '../../protocols/telemetry/batch.ts'
import { newRecordId } from '../audit/log.ts'
import type { Journal } from '../identity/journal.ts'
import type { Admitted, IdentityMapping } from '../identity/mapping.ts'
import type { Tombstone } from '../identity/tombstones.ts'
import { OUTDATED } from './fold.ts'
import type { Task } from './group.ts'

/** Only a grant that is later than the erasure enrols an erased person again. */
export function returnsIn(tasks: Task[]): (identity: Identity, tombstone: Tombstone) => boolean {
  return (identity, { erased_at }) =>
    tasks.some(
      ({ item }) =>
        item.identity === identity &&
        item.kind === 'consent' &&
        item.grants.length > 0 &&
        item.grantedAt > erased_at,
    )
}

interface Context {
  identities: IdentityMapping
  journal: Journal | undefined
  now: number
}

/** Takes out of the tasks what erasures have made void. An event that is left out stays `consent_missing`. */
export async function pastTombstones(
  tasks: Task[],
  { pseudonyms, tombstones }: Admitted,
  { identities, journal, now }: Context,
): Promise<Task[]> {
  if (tombstones.size === 0) return tasks
  const moved: Tombstone[] = []
  const left = tasks.flatMap((task): Task[] => {
    const { item } = task
    const tombstone = tombstones.get(item.identity)
    if (!tombstone) return [task]
    const { lookup, erased_at } = tombstone
    if (item.kind === 'event') return item.emittedAt > erased_at ? [task] : []

    const markOf = (purpose: string): string => identities.markOf(lookup, purpose, item.revocationId)
    const revocations = item.revocations.filter((purpose) => !tombstone.revocations.includes(markOf(purpose)))
    // A "no" enrols no erased person. It moves their tombstone, to outdate an older grant still on its way.
    if (revocations.length > 0 && !pseudonyms.has(item.identity))
      moved.push({ lookup, erased_at: item.revokedAt, revocations: revocations.map(markOf) })
    const isOutdated = item.grants.length > 0 && item.grantedAt <= erased_at
    return [{ ...task, item: { ...item, revocations, ...(isOutdated && { grants: [], result: OUTDATED }) } }]
  })
  await journal?.appendErasures(
    moved.map((tombstone) => ({ erasure_id: newRecordId(now), subject_id: null, tombstone })),
  )
  for (const tombstone of moved) await identities.erase(tombstone, null)
  return left
}
