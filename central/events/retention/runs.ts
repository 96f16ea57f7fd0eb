import { setImmediate } from 'node:timers/promises'
import { sql } from 'kysely'
import { DAY, HOUR, pause } from '../../../protocols/time.ts'
import { appendRecords, metaEntry } from '../../audit/log.ts'
import type { Database, Transaction } from '../../storage/db/database.ts'
import { createTables, type DatabaseSchema } from '../../storage/db/schema.ts'
import { type Row, table } from '../../storage/db/table.ts'

/**
 * Each task's latest run. `as_of` is the time against which it judges expiry. `after` is its cursor, and null
 * once it is complete. A task that runs only when something changes has a hash of that in `basis`.
 */
const retentionRuns = table(
  'retention_runs',
  { task: 'text', began_at: 'integer', as_of: 'integer', after: 'integer?', deleted: 'text', basis: 'text?' },
  ['task'],
)

const { basis: _, ...firstColumns } = retentionRuns.columns

export const retentionSchema: DatabaseSchema = {
  name: 'retention',
  migrations: [
    createTables({ ...retentionRuns, columns: firstColumns }),
    async (tx, { types }) => {
      const { schema } = tx.on(retentionRuns)
      await schema.alterTable('retention_runs').addColumn('basis', types.text).execute()
      await schema
        .createIndex('decisions_by_age')
        .on('decisions')
        .columns(['sandbox', 'decided_at'])
        .execute()
      await schema
        .createIndex('audit_bodies_by_age')
        .on('audit_records')
        .columns(['audit_class', 'recorded_at'])
        .where(sql.ref('salt'), 'is not', null)
        .execute()
    },
  ],
}

/** Notes that rows of some kind were deleted. */
export type CountDeleted = (what: string, rows: number) => void

/** Deletes what has expired in one page, and returns where the next starts, if there is one. */
export type PageTask = (
  tx: Transaction,
  after: number,
  count: CountDeleted,
  asOf: number,
) => Promise<number | undefined>

export interface RunContext {
  now: number
  /**
   * A time that has certainly passed, whatever central's clock says. It is `now` if peers confirm the clock,
   * and otherwise when the newest pointer in force took effect.
   */
  signedTime: number
  signal: AbortSignal
}

type Run = Row<typeof retentionRuns>

/** Two runs are never further apart than this, unless central was off or its clock jumped. */
const LONGEST_STEP = 2 * DAY

/** A run rests after a page that took longer than the first, for as long again, but no longer than the second. */
const [SHORT_PAGE_MS, LONGEST_REST_MS] = [10, 40]

function isDue({ began_at, as_of }: Run, { now, signedTime }: RunContext): boolean {
  // The last run distrusted the clock and the next will trust it, so the operator gets a whole day to correct
  // a wrong one.
  if (as_of < began_at && Math.abs(now - began_at) < DAY) return signedTime >= now
  // Another replica may already be in the next hour. A run that is dated any later was made by a wrong clock.
  return ![0, 1].includes(Math.floor(began_at / HOUR) - Math.floor(now / HOUR))
}

/**
 * Returns the time against which a run judges expiry. With no peer to ask, an outage looks like a jump of the
 * clock, and a deletion cannot be undone, so the time advances only in limited steps.
 */
function trustedTime(last: Run | undefined, { now, signedTime }: RunContext): number {
  if (!last || Math.abs(now - last.began_at) <= LONGEST_STEP) return now
  return Math.min(now, Math.max(signedTime, last.as_of + LONGEST_STEP))
}

/** Whether the runs have kept up with the clock, which shows that it has not jumped. */
export async function haveKeptUp(tx: Transaction, now: number): Promise<boolean> {
  const [last] = await tx.find(retentionRuns, ['task'], [['subjects']])
  return last !== undefined && Math.abs(now - last.as_of) <= LONGEST_STEP
}

export interface RunOutcome {
  /** Whether this call did any page, and whether one of those counted a deletion. */
  hasRun: boolean
  hasDeleted: boolean
  /** The time against which the latest run judged expiry. */
  asOf: number
}

/**
 * Runs a task a page at a time. Its cursor and counts commit with each page, so replicas and restarts share one
 * run. `choose` returns the run to go on with, if any. A run that deleted anything ends with an audit record.
 */
async function runPages(
  database: Database,
  task: string,
  context: RunContext,
  choose: (tx: Transaction, last: Run | undefined, fresh: Run) => Promise<Run | undefined>,
  page: PageTask,
): Promise<RunOutcome> {
  const { now, signal } = context
  const outcome = { hasRun: false, hasDeleted: false, asOf: now }
  const step = async (tx: Transaction): Promise<boolean> => {
    await tx.exclusive(`retention ${task}`)
    const [last] = await tx.find(retentionRuns, ['task'], [[task]])
    const as_of = trustedTime(last, context)
    const run = await choose(tx, last, { task, began_at: now, as_of, after: 0, deleted: '{}', basis: null })
    outcome.asOf = Math.min(now, (run ?? last)?.as_of ?? now)
    if (!run) return false
    outcome.hasRun = true
    const deleted: Record<string, number> = JSON.parse(run.deleted)
    const count: CountDeleted = (what, rows) => {
      if (rows === 0) return
      deleted[what] = (deleted[what] ?? 0) + rows
      outcome.hasDeleted = true
    }
    const next = await page(tx, run.after as number, count, outcome.asOf)
    await tx.insert(
      retentionRuns,
      [{ ...run, after: next ?? null, deleted: JSON.stringify(deleted) }],
      'replace',
    )
    if (next === undefined && Object.keys(deleted).length > 0)
      await appendRecords(tx, [metaEntry('data.retention_executed', now, { task, deleted })])
    return true
  }
  for (;;) {
    await setImmediate(undefined, { signal })
    const startedAt = performance.now()
    if (!(await database.transaction(step))) return outcome
    // Without a rest, ingest would get one transaction for each page, and fall behind.
    const took = performance.now() - startedAt
    if (took > SHORT_PAGE_MS) await pause(Math.min(took, LONGEST_REST_MS), signal)
  }
}

/** Runs a task once an hour. */
export function runHourly(
  database: Database,
  task: string,
  context: RunContext,
  page: PageTask,
): Promise<RunOutcome> {
  const choose = async (_: Transaction, last: Run | undefined, fresh: Run): Promise<Run | undefined> => {
    if (last && last.after !== null) return last
    return !last || isDue(last, context) ? fresh : undefined
  }
  return runPages(database, task, context, choose, page)
}

/**
 * Runs a task if its basis is not that of its last run. The basis is read once, so two replicas that briefly
 * disagree about it cannot keep restarting each other's run.
 */
export async function runOnChange(
  database: Database,
  task: string,
  context: RunContext,
  basisOf: (tx: Transaction) => Promise<string>,
  page: PageTask,
): Promise<RunOutcome> {
  let hasBegun = false
  const choose = async (tx: Transaction, last: Run | undefined, fresh: Run): Promise<Run | undefined> => {
    const basis = hasBegun ? (last?.basis ?? null) : await basisOf(tx)
    hasBegun = true
    if (last?.basis !== basis) return { ...fresh, basis }
    return last.after === null ? undefined : last
  }
  return runPages(database, task, context, choose, page)
}
