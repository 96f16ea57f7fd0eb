import { bodyLifetime, DECISION_LIFETIME, ERASURE_LIFETIME } from '../../../contracts/privacy/lifetimes.ts'
import { appendRecords, metaEntry } from '../../audit/log.ts'
import { auditRecords } from '../../audit/tables.ts'
import { decisions } from '../../decisions/engine/tables.ts'
import { lockByKeys, personalTables, REAL } from '../../people/subjects/subjects.ts'
import { type Database, PAGE_ROWS, type Transaction } from '../../storage/db/database.ts'
import { dropSpentPartitions } from '../../storage/db/partitions.ts'
import { forgetDefinitionsBut } from '../features/coverage.ts'
import { noteDeletions } from '../features/deletions.ts'
import { EVENT_PARTITIONS } from '../features/retention-groups.ts'
import { erasures } from './erasures.ts'
import { expireEvents } from './events.ts'
import type { RetentionPolicy } from './policy.ts'
import {
  type ExpiryContext,
  expireWindowed,
  remainderBasis,
  reviewPage,
  SUBJECTS_AT_ONCE,
} from './remainders.ts'
import { type CountDeleted, type RunContext, runHourly, runOnChange } from './runs.ts'

// Everything here is found through an index by its time, so a run costs what it deletes and not what is stored.

/** The cursor of a run that has been through all retention groups. */
const AFTER_EVENTS = Number.MAX_SAFE_INTEGER

/** Deletes a page of old decisions, together with every row that refers to them. Returns whether there were any. */
async function expireDecisions(
  tx: Transaction,
  { policy: { sandbox }, now, count }: ExpiryContext,
): Promise<boolean> {
  const before = now - DECISION_LIFETIME
  const old = await tx
    .on(decisions)
    .selectFrom('decisions')
    .select(['subject', 'decision_id'])
    .where('sandbox', '=', sandbox)
    .where('decided_at', '<', before)
    .orderBy('decided_at')
    .limit(SUBJECTS_AT_ONCE)
    .execute()
  if (old.length === 0) return false
  await lockByKeys(
    tx,
    old.map(({ subject }) => subject),
  )
  for (const table of (await personalTables(tx)).filter(({ columns }) => 'decision_id' in columns))
    await tx.remove(
      table,
      ['subject', 'decision_id'],
      old.map(({ subject, decision_id }) => [subject, decision_id]),
    )
  if (sandbox === REAL) await noteDeletions(tx, [{ reason: 'decision_expiry', before }])
  count('decisions', old.length)
  return true
}

/** Deletes a page of expired audit bodies, of the first class that has any. Returns whether there were any. */
async function expireBodies(tx: Transaction, now: number, count: CountDeleted): Promise<boolean> {
  const log = tx.on(auditRecords)
  const whole = log.selectFrom('audit_records').where('salt', 'is not', null)
  const classAfter = async (name: string): Promise<string | undefined> => {
    const later = whole.select('audit_class').where('audit_class', '>', name).orderBy('audit_class')
    return (await later.limit(1).executeTakeFirst())?.audit_class
  }
  for (let name = await classAfter(''); name !== undefined; name = await classAfter(name)) {
    const due = await whole
      .select('position')
      .where('audit_class', '=', name)
      .where('recorded_at', '<', now - bodyLifetime(name))
      .orderBy('recorded_at')
      .limit(PAGE_ROWS)
      .execute()
    if (due.length === 0) continue
    await tx.update(
      auditRecords,
      due.map(({ position }) => ({ position, salt: null, body: null })),
    )
    count(`audit_bodies.${name}`, due.length)
    return true
  }
  return false
}

async function expireErasures(tx: Transaction, now: number, count: CountDeleted): Promise<undefined> {
  const old = tx
    .on(erasures)
    .deleteFrom('erasures')
    .where('completed_at', '<', now - ERASURE_LIFETIME)
  count('erasures', Number((await old.executeTakeFirstOrThrow()).numDeletedRows))
  return undefined
}

function dropPartitions(database: Database, context: RunContext): Promise<void> {
  const entryFor = (partition_name: string) =>
    metaEntry('data.partition_dropped', context.now, { table: 'events', partition_name })
  return dropSpentPartitions(database, EVENT_PARTITIONS, context, async (tx, names) => {
    if (names.length > 0) await appendRecords(tx, names.map(entryFor))
  })
}

/**
 * Deletes what is past its retention in a sandbox, unless a run has just done so. Returns whether anything was
 * deleted. The policy is read for each page, because under a newer bundle ingest makes remainders that an older
 * policy would drop.
 */
export async function expire(
  database: Database,
  sandbox: string,
  currentPolicy: () => Promise<RetentionPolicy>,
  context: RunContext,
): Promise<boolean> {
  const taskOf = (name: string): string => `${name} ${sandbox}`.trim()
  const run = await runHourly(database, taskOf('subjects'), context, async (tx, from, count, now) => {
    const expiry = { policy: await currentPolicy(), now, count }
    if (from !== AFTER_EVENTS) return (await expireEvents(tx, from, expiry)) ?? AFTER_EVENTS
    const mayHaveMore = (await expireWindowed(tx, expiry)) || (await expireDecisions(tx, expiry))
    return mayHaveMore ? AFTER_EVENTS : undefined
  })
  // Every subject is read only when the definitions have changed.
  const basisOf = async (tx: Transaction): Promise<string> => remainderBasis(tx, await currentPolicy())
  const review = await runOnChange(
    database,
    taskOf('remainders'),
    context,
    basisOf,
    async (tx, after, count) => {
      const policy = await currentPolicy()
      if (sandbox === REAL && after === 0) await forgetDefinitionsBut(tx, new Set(policy.definitions.keys()))
      return reviewPage(tx, after, { policy, now: Math.min(context.now, run.asOf), count })
    },
  )
  const hasDeleted = run.hasDeleted || review.hasRun
  if (sandbox !== REAL) return hasDeleted
  // Bodies expire by the signed time. One that was deleted early would fail the log's verification, and so
  // stop central, once the clock was corrected.
  const bodies = await runHourly(database, 'audit', context, async (tx, _after, count) =>
    (await expireBodies(tx, context.signedTime, count)) ? 0 : undefined,
  )
  await runHourly(database, 'erasures', context, (tx, _after, count, asOf) => expireErasures(tx, asOf, count))
  await dropPartitions(database, context)
  return hasDeleted || bodies.hasDeleted
}
