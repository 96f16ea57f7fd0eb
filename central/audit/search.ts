import { setImmediate } from 'node:timers/promises'
import { sql } from 'kysely'
import { serve } from '../../daemon/admin/serve.ts'
import type { Api } from '../../daemon/http/server.ts'
import {
  type AuditQuery,
  type AuditSearchPage,
  GET_RECEIPT,
  SEARCH_AUDIT,
} from '../../protocols/admin/audit.ts'
import { buildReceipt } from '../../protocols/audit/receipt.ts'
import { toHex } from '../../protocols/bytes.ts'
import { type Actor, classesReadBy } from '../../protocols/roles.ts'
import { instant } from '../../protocols/time.ts'
import type { Ledger } from '../../protocols/trust/ledger.ts'
import type { Database, Transaction } from '../storage/db/database.ts'
import { SPAN_ROWS } from '../storage/db/spans.ts'
import { lastEpoch } from './epochs.ts'
import { readHead } from './log.ts'
import { auditSource } from './proofs.ts'
import { auditRecords } from './tables.ts'

const PAGE = 50
/** How many records one request looks through. Each span of them has a transaction of its own. */
const REACH = 50 * SPAN_ROWS

async function searchSpan(
  tx: Transaction,
  { id, text, audit_class, only_decisions, from, to }: AuditQuery,
  actor: Actor,
  [floor, before]: [number, number],
  limit: number,
) {
  const classes = classesReadBy(actor)
  let query = tx
    .on(auditRecords)
    .selectFrom('audit_records')
    .select(['position', 'record_id', 'audit_class', 'recorded_at', 'salt', 'body'])
    .where('position', '>=', floor)
    .where('position', '<', before)
  if (id) query = query.where('record_id', '=', id)
  if (classes) query = query.where('audit_class', 'in', classes)
  if (audit_class) query = query.where('audit_class', '=', audit_class)
  // A body is canonical JSON, in which a quote within a text is escaped.
  if (only_decisions) query = query.where('body', 'like', '%"kind":"decision"%')
  if (from) query = query.where('recorded_at', '>=', Date.parse(from))
  if (to) query = query.where('recorded_at', '<', Date.parse(to))
  if (text) {
    const pattern = `%${text.replace(/[!%_]/g, '!$&')}%`
    query = query.where(sql<boolean>`lower(body) like lower(${pattern}) escape '!'`)
  }
  return query.orderBy('position', 'desc').limit(limit).execute()
}

async function search(database: Database, asked: AuditQuery, actor: Actor): Promise<AuditSearchPage> {
  const [size, sealed] = await database.transaction(
    async (tx) => [(await readHead(tx)).size, (await lastEpoch(tx))?.root.payload.range.to ?? 0] as const,
  )
  const before = Math.min(asked.before ?? size, size)
  const [floor, step] = asked.id ? [0, before] : [Math.max(0, before - REACH), SPAN_ROWS]
  const rows: Awaited<ReturnType<typeof searchSpan>> = []
  for (let end = before; end > floor && rows.length < PAGE; end -= step) {
    const span: [number, number] = [Math.max(floor, end - step), end]
    rows.push(...(await database.transaction((tx) => searchSpan(tx, asked, actor, span, PAGE - rows.length))))
    await setImmediate()
  }
  return {
    records: rows.map(({ position, record_id, audit_class, recorded_at, salt, body }) => ({
      ...{ index: position, record_id, audit_class, recorded_at: instant(recorded_at) },
      is_sealed: position < sealed,
      salt: salt && toHex(salt),
      body: JSON.parse(body ?? 'null'),
    })),
    next: (rows[PAGE - 1]?.position ?? floor) || null,
  }
}

export function searchRoutes(admin: Api, database: Database, ledger: Ledger): void {
  serve(admin, SEARCH_AUDIT, ({ body, actor }) => search(database, body, actor))

  serve(admin, GET_RECEIPT, async ({ params: { id } }) =>
    buildReceipt(ledger, id, await auditSource(database).proof(id)),
  )
}
