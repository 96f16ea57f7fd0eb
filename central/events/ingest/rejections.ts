import { withoutFieldName } from '../../../contracts/telemetry/validator.ts'
import { serve } from '../../../daemon/admin/serve.ts'
import type { Api } from '../../../daemon/http/server.ts'
import { LIST_REJECTIONS, REJECTION_DAYS_KEPT, type RejectionCount } from '../../../protocols/admin/events.ts'
import { PUBLIC_SOURCE, type RefusalCount } from '../../../protocols/telemetry/gateway.ts'
import { type Clock, DAY, instant } from '../../../protocols/time.ts'
import type { Database, Transaction } from '../../storage/db/database.ts'
import { createTables, type DatabaseSchema } from '../../storage/db/schema.ts'
import { type Row, table } from '../../storage/db/table.ts'
import type { GroupResult } from './group.ts'

/**
 * Counts of rejected items for each day. Every text in a row comes from Pulse or the contract, never from the
 * sender, except for the plain names of what a gateway dropped.
 */
const rejections = table(
  'rejections',
  {
    day: 'integer',
    channel: 'text',
    source: 'text',
    event_type: 'text',
    reason: 'text',
    detail: 'text',
    count: 'integer',
  },
  ['day', 'channel', 'source', 'event_type', 'reason', 'detail'],
)
type Rejection = Row<typeof rejections>

export const rejectionsSchema: DatabaseSchema = { name: 'rejections', migrations: [createTables(rejections)] }

const dayOf = (time: number): number => Math.floor(time / DAY)

/** What a gateway refused or dropped before it sent a batch. */
export interface Reported {
  reported?: RefusalCount[]
}

export async function countRejections(
  tx: Transaction,
  handled: (GroupResult['handled'][number] & Reported)[],
  channel: string,
  now: number,
): Promise<void> {
  const rows = new Map<string, Rejection>()
  const add = (
    about: Pick<Rejection, 'source' | 'event_type' | 'reason' | 'detail'>,
    count: number,
  ): void => {
    const key = JSON.stringify(about)
    const row = rows.get(key) ?? { day: dayOf(now), channel, ...about, count: 0 }
    row.count += count
    rows.set(key, row)
  }
  for (const { items, results, refusal, source, reported = [] } of handled) {
    for (const { is_public, event_type, reason, detail, count } of reported)
      add({ source: is_public ? PUBLIC_SOURCE : source, event_type, reason, detail }, count)
    for (const [index, item] of items.entries()) {
      const {
        status,
        reason = '',
        detail = '',
      } = refusal ? { status: 'rejected', reason: refusal.reason } : (results[index] ?? {})
      if (status !== 'rejected') continue
      const event_type = ('type' in item ? item.type?.name : undefined) ?? ''
      // Only a schema violation's detail is kept, because other details may quote what was sent.
      const about = {
        source: (item as { source?: string }).source ?? source,
        event_type,
        reason,
        detail: reason === 'schema_violation' ? withoutFieldName(detail) : '',
      }
      add(about, 1)
    }
  }
  await tx.insert(rejections, [...rows.values()], 'add')
}

export function dropOldRejections(tx: Transaction, now: number): Promise<void> {
  return tx.remove(rejections, [['day', '<=']], [[dayOf(now) - REJECTION_DAYS_KEPT]])
}

export function rejectionRoutes(admin: Api, database: Database, clock: Clock): void {
  serve(admin, LIST_REJECTIONS, async ({ query: { reason, days } }) => {
    const rows = await database.transaction((tx) =>
      tx.find(rejections, [['day', '>']], [[dayOf(clock()) - days]]),
    )
    return {
      rejections: rows
        .filter((row) => row.reason === (reason ?? row.reason))
        .sort((a, b) => b.day - a.day || b.count - a.count)
        .map((row): RejectionCount => ({ ...row, day: instant(row.day * DAY).slice(0, 10) })),
    }
  })
}
