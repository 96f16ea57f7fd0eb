import type { Id } from '../../../protocols/canonical.ts'
import { DAY } from '../../../protocols/time.ts'
import { eraseEventIds } from '../../decisions/engine/stored.ts'
import type { Subject } from '../../people/subjects/subjects.ts'
import type { Transaction, Tuple } from '../../storage/db/database.ts'
import { type EventRow, events, pastEventOf, removeEvents } from '../features/events.ts'
import { permissionsUnder } from '../features/permissions.ts'
import { remainders } from '../features/remainders.ts'
import type { LoadHint, RunningFeatures } from '../features/running.ts'
import { deleteDroppedRemainders, prepareFeatures, readFeatures, saveFeatures } from '../features/store.ts'
import { allowedDefinitions, type ExpiringEvents, foldEvents, neededAfter, purposesOf } from './folding.ts'
import type { RetentionPolicy } from './policy.ts'
import type { CountDeleted } from './runs.ts'

export interface ExpiryContext {
  policy: RetentionPolicy
  now: number
  count: CountDeleted
}

/**
 * Returns the rows of expired events. `horizons` has, for each subject,
 * the latest time before which some of their events have expired.
 */
async function dueRows(
  tx: Transaction,
  keys: number[],
  { policy, now }: ExpiryContext,
): Promise<{ rows: EventRow[]; horizons: Map<number, number> }> {
  const own = tx.on(events).selectFrom('events').where('subject', 'in', keys)
  const oldest = await own
    .select(({ fn }) => ['subject', 'event_type', 'contract_id', fn.min<number>('emitted_at').as('first')])
    .where('emitted_at', '<', now - DAY)
    .groupBy(['subject', 'event_type', 'contract_id'])
    .execute()
  const due: Tuple[] = []
  const horizons = new Map<number, number>()
  for (const { subject, event_type, contract_id, first } of oldest) {
    const [type, contract] = [event_type as string, contract_id as Id]
    const horizon = await policy.horizonOf(type, contract, now)
    if (first >= horizon) continue
    due.push([subject, type, contract, horizon])
    horizons.set(subject, Math.max(horizon, horizons.get(subject) ?? horizon))
  }
  const rows = await tx.find(events, ['subject', 'event_type', 'contract_id', ['emitted_at', '<']], due)
  return { rows, horizons }
}

/**
 * Drops the remainders that no definition needs any more. For each remainder with a window, it returns the
 * time up to which its rows have left that window, by subject and by meaning.
 */
async function reviewRemainders(
  tx: Transaction,
  page: Subject[],
  loaded: Map<number, RunningFeatures>,
  { policy, now }: ExpiryContext,
): Promise<Map<number, Map<string, number>>> {
  const holders = page.filter(({ key }) => loaded.get(key)?.remainders)
  const passed = new Map<number, Map<string, number>>()
  for (const [key, allowed] of await allowedDefinitions(tx, holders, policy)) {
    loaded.get(key)?.remainders?.review((meaning) => {
      const alike = allowed.get(meaning)
      const until = neededAfter(alike, now)
      if (Number.isFinite(until)) passed.set(key, (passed.get(key) ?? new Map()).set(meaning, until))
      return purposesOf(alike)
    })
  }
  return passed
}

/**
 * Deletes the expired events of locked subjects, and any remainder that only a removed definition needed.
 * Returns whether any event was deleted.
 */
export async function expireEvents(
  tx: Transaction,
  page: Subject[],
  expiry: ExpiryContext,
): Promise<boolean> {
  const { policy, now, count } = expiry
  const keys = page.map(({ key }) => key)
  const { rows, horizons } = await dueRows(tx, keys, expiry)
  const loaded = await readFeatures(tx, policy.layer, keys)
  const passed = await reviewRemainders(tx, page, loaded, expiry)

  const subjects = new Map(page.map((subject) => [subject.key, subject]))
  const expiring = new Map<number, ExpiringEvents>()
  const entryOf = (key: number): ExpiringEvents => {
    const [subject, running] = [subjects.get(key) as Subject, loaded.get(key) as RunningFeatures]
    if (!expiring.has(key))
      expiring.set(key, { subject, running, rows: [], horizon: horizons.get(key) ?? -Infinity })
    return expiring.get(key) as ExpiringEvents
  }
  for (const row of rows) {
    entryOf(row.subject).rows.push(row)
    count(`events.${row.event_type}`, 1)
  }
  for (const key of passed.keys()) entryOf(key)
  for (const [key, { remainders: index, isOutdated }] of loaded) if (index && isOutdated) entryOf(key)

  const permit = permissionsUnder(policy.bundle)
  const hints = new Map<number, LoadHint>()
  for (const [key, { subject, horizon, rows: own }] of expiring) {
    const { allows } = permit(subject.consent)
    const going = own.map(pastEventOf)
    hints.set(key, {
      from: horizon,
      until: horizon,
      mayRevoke: false,
      mayGrant: false,
      allows,
      events: going,
    })
  }
  await deleteDroppedRemainders(tx, loaded)
  await prepareFeatures(tx, loaded, hints)
  for (const [key, { allows }] of hints) loaded.get(key)?.backfill(allows)
  await foldEvents(tx, [...expiring.values()], policy, now)

  const left: Tuple[] = []
  for (const [key, times] of passed) {
    const { running } = entryOf(key)
    running.takeBack(
      { history: [], remainder: running.remainder },
      (meaning) => times.get(meaning) ?? -Infinity,
    )
    for (const [meaning, until] of times) left.push([key, meaning, until])
  }
  await tx.remove(remainders, ['subject', 'definition', ['emitted_at', '<=']], left)
  await removeEvents(tx, rows)
  await eraseEventIds(tx, rows)
  const isChanged = ([key, running]: [number, RunningFeatures]): boolean =>
    expiring.has(key) || running.isOutdated || running.remainders?.isChanged === true
  await saveFeatures(tx, new Map([...loaded].filter(isChanged)))
  return rows.length > 0
}
