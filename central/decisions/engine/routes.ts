import { serve } from '../../../daemon/admin/serve.ts'
import type { Api } from '../../../daemon/http/server.ts'
import { GET_DECISION, LIST_DECISIONS, REPLAY_DECISIONS } from '../../../protocols/admin/decisions.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { type Actor, mayRead } from '../../../protocols/roles.ts'
import { instant } from '../../../protocols/time.ts'
import { REAL } from '../../people/subjects/subjects.ts'
import type { Database, Transaction } from '../../storage/db/database.ts'
import { pageAfter, unindexed } from '../../storage/db/spans.ts'
import type { Row } from '../../storage/db/table.ts'
import { type ReplayContext, replayAll } from './replay.ts'
import { describeDecision, type StoredDecision, withRecords } from './stored.ts'
import { decisions } from './tables.ts'

const PAGE = 1000
/** No audit class has this name, so only those who read every class read inputs. */
const INPUTS = ''

async function readable(tx: Transaction, id: string, actor: Actor): Promise<Row<typeof decisions>> {
  const [row] = await tx.find(decisions, ['decision_id'], [[id]])
  if (!row)
    throw new PulseError('not_found', `central holds no decision ${id}; it may have been erased, or expired`)
  if (!mayRead(actor, row.audit_class))
    throw new PulseError('forbidden', `this token may not read the audit class ${row.audit_class}`)
  return row
}

/** Returns a page of the decisions, oldest first. */
export function listDecisions(
  database: Database,
  { after, rule, dry_run = REAL }: { after: string; rule?: string | undefined; dry_run?: string | undefined },
) {
  return pageAfter(database, decisions, 'decision_id', after, (tx, span, limit) =>
    tx
      .on(decisions)
      .selectFrom('decisions')
      .select([
        'decision_id',
        'rule_id',
        'subject_id',
        'action_type',
        'params',
        'variant',
        'decided_at',
        'contract_id',
        'audit_class',
        'device_id',
      ])
      .where(span.holds)
      .where(unindexed('sandbox'), '=', dry_run)
      .$if(rule !== undefined, (query) => query.where('rule_id', '=', rule as string))
      .orderBy('decision_id')
      .limit(limit)
      .execute(),
  )
}

export function decisionRoutes(admin: Api, database: Database, replaying: ReplayContext): void {
  serve(admin, GET_DECISION, ({ params, actor }) =>
    database.transaction(async (tx) => {
      const [stored] = await withRecords(tx, [await readable(tx, params.id, actor)])
      const { inputs, ...decision } = describeDecision(stored as StoredDecision)
      // The inputs are a person's features and event, which belong to no single audit class.
      return mayRead(actor, INPUTS) ? { ...decision, inputs } : decision
    }),
  )

  serve(admin, REPLAY_DECISIONS, async ({ query: { id, after }, actor }) => {
    const { stored, next } = await database.transaction(async (tx) => {
      const page = tx.on(decisions).selectFrom('decisions').selectAll().where('decision_id', '>', after)
      const rows = id
        ? [await readable(tx, id, actor)]
        : await page.orderBy('decision_id').limit(PAGE).execute()
      return {
        stored: await withRecords(
          tx,
          rows.filter((row) => mayRead(actor, row.audit_class)),
        ),
        next: rows[PAGE - 1]?.decision_id ?? null,
      }
    })
    return { ...(await replayAll(stored, replaying)), next }
  })

  serve(admin, LIST_DECISIONS, async (request) => {
    const { rows, next } = await listDecisions(database, request.query)
    return {
      decisions: rows
        .filter((row) => mayRead(request.actor, row.audit_class))
        .map(({ device_id, ...row }) => ({
          ...row,
          ...(device_id && { device_id }),
          params: JSON.parse(row.params),
          decided_at: instant(row.decided_at),
        })),
      next,
    }
  })
}
