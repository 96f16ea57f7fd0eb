import { setImmediate } from 'node:timers/promises'
import { DAY } from '../../protocols/time.ts'
import { appendRecords, metaEntry } from '../audit/log.ts'
import type { Database, Transaction } from '../db/database.ts'
import { createTables, type Schema } from '../db/schema.ts'
import { table } from '../db/table.ts'

/** Each task's latest run. `as_of` is the time that it goes by. `after` is where it goes on, and null once it is done. */
const retentionRuns = table(
  'retention_runs',
  { task: 'text', day: 'integer', as_of: 'integer', after: 'integer?', deleted: 'text' },
  ['task'],
)

export const retentionSchema: Schema = { name: 'retention', migrations: [createTables(retentionRuns)] }

/** Notes that rows of some kind were deleted. */
export type Count = (what: string, rows: number) => void

/** Deletes what has expired in one page, and returns where the next starts, if there is one. */
export type PageTask = (
  tx: Transaction,
  after: number,
  count: Count,
  asOf: number,
) => Promise<number | undefined>

export interface Occasion {
  now: number
  /** When the newest pointer in force took effect: a time that does not come from central's clock. */
  signedTime: number
  signal: AbortSignal
}

/** How far a run may go past the last on the clock's word alone. It is over a day, to make up for days missed. */
const LONGEST_STRIDE = 2 * DAY

/**
 * Runs a task once a UTC day. Its place and its counts commit with each page, so replicas and restarts share
 * one run. A run that deleted anything ends with an audit record.
 */
export async function runDaily(
  database: Database,
  task: string,
  { now, signedTime, signal }: Occasion,
  page: PageTask,
): Promise<void> {
  const today = Math.floor(now / DAY)
  const step = async (tx: Transaction): Promise<boolean> => {
    await tx.exclusive(`retention ${task}`)
    const [last] = await tx.find(retentionRuns, ['task'], [[task]])
    // Another replica may be past midnight. A run dated any later was made by a wrong clock.
    if (last?.after === null && (last.day === today || last.day === today + 1)) return false
    const reach = last ? Math.max(signedTime, last.as_of + LONGEST_STRIDE) : now
    const fresh = { task, day: today, as_of: Math.min(now, reach), after: 0, deleted: '{}' }
    const run = last && last.after !== null ? last : fresh
    const deleted: Record<string, number> = JSON.parse(run.deleted)
    const count: Count = (what, rows) => {
      if (rows > 0) deleted[what] = (deleted[what] ?? 0) + rows
    }
    const next = await page(tx, run.after as number, count, Math.min(now, run.as_of))
    await tx.insert(
      retentionRuns,
      [{ ...run, after: next ?? null, deleted: JSON.stringify(deleted) }],
      'replace',
    )
    if (next === undefined && Object.keys(deleted).length > 0)
      await appendRecords(tx, [metaEntry('data.retention_executed', now, { task, deleted })])
    return true
  }
  do {
    await setImmediate(undefined, { signal })
  } while (await database.transaction(step))
}
