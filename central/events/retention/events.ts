import { sql } from 'kysely'
import type { Id } from '../../../protocols/canonical.ts'
import { eraseEventIds } from '../../decisions/engine/stored.ts'
import { lockByKeys, REAL } from '../../people/subjects/subjects.ts'
import type { Transaction } from '../../storage/db/database.ts'
import { noteDeletions } from '../features/deletions.ts'
import { type EventRow, events, removeEvents } from '../features/events.ts'
import { GROUPS_IN_TIER, groupHash } from '../features/retention-groups.ts'
import { type ExpiryContext, SUBJECTS_AT_ONCE, updateRemainders } from './remainders.ts'

/** One transaction deletes at most this many events, and looks at this many groups. */
const EVENTS_AT_ONCE = 400
const GROUPS_AT_ONCE = 100

type OldestEvent = Pick<EventRow, 'retention_group' | 'event_type' | 'contract_id' | 'emitted_at'>

/** Returns the oldest event of the first retention group whose number is at least `from`. */
function oldestFrom(tx: Transaction, from: number): Promise<OldestEvent | undefined> {
  return tx
    .on(events)
    .selectFrom('events')
    .select(['retention_group', 'event_type', 'contract_id', 'emitted_at'])
    .where('retention_group', '>=', from)
    .orderBy('retention_group')
    .orderBy('emitted_at')
    .limit(1)
    .executeTakeFirst()
}

/**
 * Deletes a page of a group's expired events. It takes the subjects of the oldest, with all that is due of them,
 * since a subject costs much more than a further event.
 */
async function expirePage(
  tx: Transaction,
  oldest: OldestEvent,
  horizon: number,
  expiry: ExpiryContext,
): Promise<void> {
  const { retention_group, event_type, contract_id, emitted_at } = oldest
  const due = tx
    .on(events)
    .selectFrom('events')
    .where('emitted_at', '>=', emitted_at)
    .where('emitted_at', '<', horizon)
  const first = await due
    .select('subject')
    .where('retention_group', '=', retention_group)
    .orderBy('emitted_at')
    .limit(SUBJECTS_AT_ONCE)
    .execute()
  const keys = [...new Set(first.map(({ subject }) => subject))]
  if (keys.length === 0) return
  const living = await lockByKeys(tx, keys)
  // Adding zero keeps the planner from the index by group, which would read everybody's events.
  const rows = await due
    .selectAll()
    .where('subject', 'in', keys)
    .where(sql`retention_group + 0`, '=', retention_group)
    .limit(EVENTS_AT_ONCE)
    .execute()
  // An erasure may not have reached all of its person's events yet. Nothing is kept of those.
  await updateRemainders(tx, [...living.values()], expiry, { rows, horizon })
  await removeEvents(tx, rows)
  await eraseEventIds(tx, rows)
  if (expiry.policy.sandbox === REAL)
    await noteDeletions(tx, [{ reason: 'expiry', event_type, contract_id, before: horizon }])
  expiry.count(`events.${event_type}`, rows.length)
}

/**
 * Deletes a page of the expired events of the policy's sandbox, in the retention groups from `from` on. Returns the
 * group to go on with, or nothing if there is none. A group in which nothing has expired costs one lookup.
 */
export async function expireEvents(
  tx: Transaction,
  from: number,
  expiry: ExpiryContext,
): Promise<number | undefined> {
  const { policy, now } = expiry
  let next = from
  for (let looked = 0; looked < GROUPS_AT_ONCE; looked++) {
    const oldest = await oldestFrom(tx, next)
    if (!oldest) return undefined
    const { retention_group, event_type, contract_id, emitted_at } = oldest
    next = retention_group + 1
    if (retention_group % GROUPS_IN_TIER !== groupHash(policy.sandbox, event_type, contract_id)) continue
    const horizon = await policy.horizonOf(event_type, contract_id as Id, now)
    if (emitted_at >= horizon) continue
    await expirePage(tx, oldest, horizon, expiry)
    return retention_group
  }
  return next
}
