import { sql } from 'kysely'
import { digest } from '../../../contracts/evolution/fingerprints.ts'
import type { NeedsConsent } from '../../../contracts/semantic/definitions.ts'
import { exposures } from '../../decisions/experiments/assignments/tables.ts'
import { lockByKeys, type Subject, subjects } from '../../people/subjects/subjects.ts'
import { PAGE_ROWS, type Transaction, type Tuple } from '../../storage/db/database.ts'
import { isRevoked } from '../features/backlog.ts'
import { type EventRow, pastEventOf } from '../features/events.ts'
import { permissionsUnder } from '../features/permissions.ts'
import { remainders } from '../features/remainders.ts'
import type { ConsentPredicate, LoadHint, RunningFeatures } from '../features/running.ts'
import { deleteDroppedRemainders, prepareFeatures, readFeatures, saveFeatures } from '../features/store.ts'
import { allowedDefinitions, type ExpiringEvents, foldEvents, neededAfter, purposesOf } from './folding.ts'
import type { RetentionPolicy } from './policy.ts'
import type { CountDeleted } from './runs.ts'

/** Ingest may have to wait for one transaction of retention, which therefore changes no more subjects than this. */
export const SUBJECTS_AT_ONCE = 250

export interface ExpiryContext {
  policy: RetentionPolicy
  now: number
  count: CountDeleted
}

/**
 * Drops the remainders that no definition needs any more. For each remainder with a window, it returns the
 * time up to which its rows have left that window, by subject and by meaning.
 */
async function dropUnneeded(
  tx: Transaction,
  page: Subject[],
  loaded: Map<number, RunningFeatures>,
  { policy, now }: ExpiryContext,
): Promise<Map<number, Map<string, number>>> {
  const holders = page.filter(({ key }) => loaded.get(key)?.remainders)
  const passed = new Map<number, Map<string, number>>()
  for (const [key, allowed] of await allowedDefinitions(tx, holders, policy)) {
    loaded.get(key)?.remainders?.review((meaning, { isHeld }) => {
      const alike = allowed.get(meaning) ?? (isHeld && policy.definitions.get(meaning))
      const until = neededAfter(alike, now)
      if (Number.isFinite(until)) passed.set(key, (passed.get(key) ?? new Map()).set(meaning, until))
      return purposesOf(alike)
    })
  }
  return passed
}

/**
 * Brings the remainders and features of locked subjects up to date. It adds what is needed of the `expired` events,
 * which the caller then deletes, and takes away what has left a window or what only a removed definition needed.
 */
export async function updateRemainders(
  tx: Transaction,
  page: Subject[],
  expiry: ExpiryContext,
  expired: { rows: EventRow[]; horizon: number } = { rows: [], horizon: -Infinity },
): Promise<void> {
  const { policy, now } = expiry
  const byKey = new Map(page.map((subject) => [subject.key, subject]))
  const loaded = await readFeatures(tx, policy.layer, [...byKey.keys()])
  const passed = await dropUnneeded(tx, page, loaded, expiry)

  const expiring = new Map<number, ExpiringEvents>()
  const entryOf = (key: number): ExpiringEvents => {
    const [subject, running] = [byKey.get(key) as Subject, loaded.get(key) as RunningFeatures]
    if (!expiring.has(key)) expiring.set(key, { subject, running, rows: [], horizon: -Infinity })
    return expiring.get(key) as ExpiringEvents
  }
  for (const row of expired.rows) {
    if (!byKey.has(row.subject)) continue
    const entry = entryOf(row.subject)
    if (!isRevoked(entry.running.backlog, row)) entry.rows.push(row)
    // The windows move only if their end would give away a deleted event's time. Moving them reads the events
    // that leave them, and by then few of a long history are left.
    if (row.emitted_at >= entry.running.last) entry.horizon = expired.horizon
  }
  for (const key of passed.keys()) entryOf(key)
  for (const [key, { remainders: index, isOutdated }] of loaded) if (index && isOutdated) entryOf(key)

  const permit = permissionsUnder(policy.bundle)
  const hints = new Map<number, LoadHint>()
  for (const [key, { subject, running, horizon, rows }] of expiring) {
    const permitted = permit(subject.consent).allows
    // A missing total is left for whoever needs it, since building it would read the whole history.
    const missing = new Set<NeedsConsent>(running.lacking(permitted))
    const allows: ConsentPredicate = (each) => permitted(each) && !missing.has(each)
    const events = rows.map(pastEventOf)
    hints.set(key, { from: horizon, until: horizon, mayRevoke: false, mayGrant: false, allows, events })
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
  const isChanged = ([key, running]: [number, RunningFeatures]): boolean =>
    expiring.has(key) || running.remainders?.isChanged === true
  await saveFeatures(tx, new Map([...loaded].filter(isChanged)))
}

/** Deletes a page of the remainders' rows that have left their windows, and returns whether there were any. */
export async function expireWindowed(tx: Transaction, expiry: ExpiryContext): Promise<boolean> {
  const { policy, now } = expiry
  for (const [meaning, alike] of policy.definitions) {
    const until = neededAfter(alike, now)
    if (!Number.isFinite(until)) continue
    const { rows } = await sql<{ subject: number }>`select r.subject from remainders as r
      where r.definition = ${meaning} and r.emitted_at <= ${until}
        and (select sandbox from subjects where key = r.subject) = ${policy.sandbox}
      limit ${SUBJECTS_AT_ONCE}`.execute(tx.on(remainders))
    if (rows.length === 0) continue
    const keys = [...new Set(rows.map(({ subject }) => subject))]
    const living = await lockByKeys(tx, keys)
    await updateRemainders(tx, [...living.values()], expiry)
    // These are the rows of someone whose erasure has not reached them yet.
    await tx.remove(
      remainders,
      ['subject', 'definition', ['emitted_at', '<=']],
      keys.map((key) => [key, meaning, until]),
    )
    return true
  }
  return false
}

/** Returns a hash of all that decides which remainders and running totals are needed, but for a person's consent. */
export async function remainderBasis(tx: Transaction, policy: RetentionPolicy): Promise<string> {
  const exposed: string[] = []
  for (const run of policy.outcomes.keys()) {
    const any = tx.on(exposures).selectFrom('experiment_exposures').select('run').where('run', '=', run)
    if (await any.limit(1).executeTakeFirst()) exposed.push(run)
  }
  const definitions = [
    ...policy.definitions.values(),
    ...exposed.map((run) => policy.outcomes.get(run) ?? []),
  ]
  return digest([
    policy.layer.aggregates.map(({ fingerprint }) => fingerprint),
    definitions.flat().map(({ aggregate, purposes }) => [aggregate.meaning, purposes]),
  ])
}

/** Drops what is no longer needed from a page of subjects. Only those who have had an event expire are locked. */
export async function reviewPage(
  tx: Transaction,
  after: number,
  expiry: ExpiryContext,
): Promise<number | undefined> {
  const { sandbox, layer } = expiry.policy
  const page = await tx
    .on(subjects)
    .selectFrom('subjects')
    .select(['key', 'sandbox'])
    .where('key', '>', after)
    .orderBy('key')
    .limit(PAGE_ROWS)
    .execute()
  const own = page.flatMap((each) => (each.sandbox === sandbox ? each.key : []))
  const holders = [...(await readFeatures(tx, layer, own))]
    .flatMap(([key, running]) => (running.remainders ? key : []))
    .slice(0, SUBJECTS_AT_ONCE)
  await updateRemainders(tx, [...(await lockByKeys(tx, holders)).values()], expiry)
  return holders[SUBJECTS_AT_ONCE - 1] ?? page[PAGE_ROWS - 1]?.key
}
