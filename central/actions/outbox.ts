import type { Transaction } from '../db/database.ts'
import { createTables, type Schema } from '../db/schema.ts'
import { type Row, table } from '../db/table.ts'

/** Actions that have been decided and not yet delivered. `state` is `pending` or `awaiting_approval`. */
export const outbox = table(
  'outbox',
  {
    decision_id: 'text',
    subject: 'integer',
    target: 'text',
    action_type: 'text',
    params: 'text',
    variant: 'text?',
    idempotency_key: 'text?',
    state: 'text',
    created_at: 'integer',
  },
  ['decision_id'],
)

/** The idempotency keys that have been used. They leave the pseudonym out, and so outlive a new salt. */
export const actionKeys = table('action_keys', { subject: 'integer', action_type: 'text', key: 'text' }, [
  'subject',
  'action_type',
  'key',
])
export type ActionKey = Row<typeof actionKeys>

/** What rate limits need to know of a subject's past. */
export const actionHistory = table('action_history', { subject: 'integer', history: 'text' }, ['subject'])

export const actionsSchema: Schema = {
  name: 'actions',
  migrations: [createTables(outbox, actionKeys, actionHistory)],
}

export const actionKeyText = ({ subject, action_type, key }: ActionKey): string =>
  `${subject}\n${action_type}\n${key}`

/** Those among the keys that have been used. */
export function usedKeys(tx: Transaction, keys: ActionKey[]): Promise<ActionKey[]> {
  const tuples = keys.map(({ subject, action_type, key }) => [subject, action_type, key])
  return tx.find(actionKeys, ['subject', 'action_type', 'key'], tuples)
}
