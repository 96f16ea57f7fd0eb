import {
  bodyLifetime,
  DECISION_LIFETIME,
  ERASURE_LIFETIME,
  SHORTEST_BODY_LIFETIME,
} from '../../../contracts/privacy/lifetimes.ts'
import { auditRecords } from '../../audit/tables.ts'
import { decisions } from '../../decisions/engine/tables.ts'
import { lockPage, personalTables, REAL, type Subject } from '../../people/subjects/subjects.ts'
import { type Database, PAGE_ROWS, type Transaction } from '../../storage/db/database.ts'
import { forgetDefinitionsBut } from '../features/coverage.ts'
import { noteDeletions } from '../features/deletions.ts'
import { erasures } from './erasures.ts'
import { expireEvents } from './events.ts'
import type { RetentionPolicy } from './policy.ts'
import { type CountDeleted, type RunContext, runHourly } from './runs.ts'

const SUBJECTS = 100

/** Deletes old decisions, together with every row that refers to them. */
async function expireDecisions(
  tx: Transaction,
  page: Subject[],
  now: number,
  count: CountDeleted,
): Promise<void> {
  const limits = page.map(({ key }) => [key, now - DECISION_LIFETIME])
  const old = await tx.find(decisions, ['subject', ['decided_at', '<']], limits, {
    columns: ['subject', 'decision_id'],
  })
  if (old.length === 0) return
  for (const table of (await personalTables(tx)).filter(({ columns }) => 'decision_id' in columns))
    await tx.remove(
      table,
      ['subject', 'decision_id'],
      old.map(({ subject, decision_id }) => [subject, decision_id]),
    )
  if (page[0]?.sandbox === REAL)
    await noteDeletions(tx, [{ reason: 'decision_expiry', before: now - DECISION_LIFETIME }])
  count('decisions', old.length)
}

/**
 * Deletes a page of expired audit bodies. Records are nearly in order of time, so it stops at the first page
 * with none that is old enough.
 */
async function expireBodies(
  tx: Transaction,
  from: number,
  now: number,
  count: CountDeleted,
): Promise<number | undefined> {
  const log = tx.on(auditRecords)
  const rows = await log
    .selectFrom('audit_records')
    .select(['position', 'audit_class', 'recorded_at', 'salt'])
    .where('position', '>=', from)
    .orderBy('position')
    .limit(PAGE_ROWS)
    .execute()
  const due = rows.filter((row) => row.salt && row.recorded_at + bodyLifetime(row.audit_class) < now)
  for (const { audit_class } of due) count(`audit_bodies.${audit_class}`, 1)
  if (due.length > 0) {
    const positions = due.map(({ position }) => position)
    await log
      .updateTable('audit_records')
      .set({ salt: null, body: null })
      .where('position', 'in', positions)
      .execute()
  }
  const last = rows[PAGE_ROWS - 1]
  return last && rows.some((row) => row.recorded_at + SHORTEST_BODY_LIFETIME < now)
    ? last.position + 1
    : undefined
}

async function expireErasures(tx: Transaction, now: number, count: CountDeleted): Promise<undefined> {
  const old = tx
    .on(erasures)
    .deleteFrom('erasures')
    .where('completed_at', '<', now - ERASURE_LIFETIME)
  count('erasures', Number((await old.executeTakeFirstOrThrow()).numDeletedRows))
  return undefined
}

/**
 * Deletes what is past its retention in a sandbox, unless a run has just done so. Returns whether any event
 * was deleted. The policy is read for each page, because under a newer bundle ingest makes remainders that an
 * older policy would drop.
 */
export async function expire(
  database: Database,
  sandbox: string,
  currentPolicy: () => Promise<RetentionPolicy>,
  context: RunContext,
): Promise<boolean> {
  let hasDeleted = false
  await runHourly(database, `subjects ${sandbox}`.trim(), context, async (tx, after, count, asOf) => {
    const { subjects, next } = await lockPage(tx, after, SUBJECTS, sandbox)
    const policy = await currentPolicy()
    if (sandbox === REAL && after === 0) await forgetDefinitionsBut(tx, new Set(policy.definitions.keys()))
    if (subjects.length === 0) return next
    if (await expireEvents(tx, subjects, { policy, now: asOf, count })) hasDeleted = true
    await expireDecisions(tx, subjects, asOf, count)
    return next
  })
  if (sandbox !== REAL) return hasDeleted
  // Bodies expire by the signed time. One that was deleted early would fail the log's verification, and so
  // stop central, once the clock was corrected.
  await runHourly(database, 'audit', context, (tx, from, count) =>
    expireBodies(tx, from, context.signedTime, count),
  )
  await runHourly(database, 'erasures', context, (tx, _after, count, asOf) => expireErasures(tx, asOf, count))
  return hasDeleted
}
