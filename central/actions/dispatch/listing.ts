import { type Database, PAGE_ROWS, type Transaction } from '../../storage/db/database.ts'
import { pageAfter, SPAN_ROWS, unindexed } from '../../storage/db/spans.ts'
import { type OutboxRow, outbox } from '../outbox.ts'

interface Filters {
  after: string
  state?: string | undefined
  target?: string | undefined
  rule?: string | undefined
}

const all = (tx: Transaction) => tx.on(outbox).selectFrom('outbox')

/**
 * Returns a page of the outbox, oldest first. The index finds the few actions that wait for an operator at once.
 * It is not in the order of the listing, so for a state with many it is faster to go through the table.
 */
export async function listActions(
  database: Database,
  { after, state, target, rule }: Filters,
): Promise<{ rows: OutboxRow[]; next: string | null }> {
  const wanted = (tx: Transaction) => {
    let query = all(tx).selectAll().orderBy('decision_id')
    if (target) query = query.where(unindexed('target'), '=', target)
    if (rule) query = query.where('rule_id', '=', rule)
    return query
  }
  const few = await database.transaction(async (tx) => {
    if (!state) return undefined
    const inState = all(tx).where('state', '=', state)
    if (await inState.select('state').limit(1).offset(SPAN_ROWS).executeTakeFirst()) return undefined
    const ids = inState.select('decision_id').where(unindexed('decision_id'), '>', after)
    return wanted(tx).where('decision_id', 'in', ids).limit(PAGE_ROWS).execute()
  })
  if (few) return { rows: few, next: few[PAGE_ROWS - 1]?.decision_id ?? null }
  return pageAfter(database, outbox, 'decision_id', after, (tx, span, limit) => {
    const query = wanted(tx).where(span.holds).limit(limit)
    return (state ? query.where(unindexed('state'), '=', state) : query).execute()
  })
}
