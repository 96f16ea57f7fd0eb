import { auditRecords } from '../../audit/tables.ts'
import { PAGE_ROWS, type Transaction } from '../../storage/db/database.ts'
import { partitionTable } from '../../storage/db/partition-table.ts'
import { createTables, type DatabaseSchema } from '../../storage/db/schema.ts'
import { expiredDay, expiredDays } from './coverage.ts'
import { distinctValues } from './distinct-values.ts'
import { events } from './events.ts'
import { eventsOfVersion1, separateKeys } from './events-migration.ts'
import { remainders } from './remainders.ts'
import { EVENT_PARTITIONS } from './retention-groups.ts'
import type { StoredFeatures } from './running.ts'
import { sampledDays } from './sampling-gaps.ts'
import { features } from './store.ts'

/**
 * Version 1 kept a `distinct()`, `minimum()` or `maximum()` as a list of values that was cut off at a limit.
 * It also kept every event that they count, so those states are dropped here and rebuilt when they are next
 * needed.
 */
async function dropListedStates(tx: Transaction): Promise<void> {
  for (let after = 0; ; ) {
    const all = tx.on(features).selectFrom('features').selectAll().where('state', 'like', '%[[%')
    const page = await all.where('subject', '>', after).orderBy('subject').limit(PAGE_ROWS).execute()
    if (page.length === 0) return
    const rows = page.map(({ subject, state }) => {
      const stored: StoredFeatures = JSON.parse(state)
      stored[4] = stored[4].map((each) => (Array.isArray(each) && Array.isArray(each[0]) ? null : each))
      after = subject
      return { subject, state: JSON.stringify(stored) }
    })
    await tx.insert(features, rows, 'replace')
  }
}

/**
 * Fills `expired_days` for version 1, which recorded only a count of deleted events, in the audit log. Those
 * events were older than any that remains.
 */
async function noteEarlierExpiry(tx: Transaction): Promise<void> {
  const runs = await tx
    .on(auditRecords)
    .selectFrom('audit_records')
    .select(['body', 'recorded_at'])
    .where('body', 'like', '%"data.retention_executed"%')
    .orderBy('position')
    .execute()
  const lastRuns = new Map<string, number>()
  for (const { body, recorded_at } of runs) {
    const { task, deleted = {} } = JSON.parse(body as string)
    for (const what of task === 'subjects' ? Object.keys(deleted) : [])
      if (what.startsWith('events.')) lastRuns.set(what.slice('events.'.length), recorded_at)
  }
  for (const [type, deletedAt] of lastRuns) {
    const { oldest } = await tx
      .on(events)
      .selectFrom('events')
      .select(({ fn }) => fn.min<number | null>('emitted_at').as('oldest'))
      .where('event_type', '=', type)
      .executeTakeFirstOrThrow()
    await tx.insert(expiredDays, [expiredDay(type, Math.min(oldest ?? deletedAt, deletedAt), [], deletedAt)])
  }
}

export const featuresSchema: DatabaseSchema = {
  name: 'features',
  migrations: [
    createTables(eventsOfVersion1, features, sampledDays),
    async (tx, database) => {
      await createTables(remainders, distinctValues, expiredDays)(tx, database)
      await tx.on(events).schema.alterTable('events').addColumn('waited_ms', database.types.integer).execute()
      await dropListedStates(tx)
      await noteEarlierExpiry(tx)
    },
    separateKeys,
  ],
  arrange: (tx) => partitionTable(tx, EVENT_PARTITIONS),
}
