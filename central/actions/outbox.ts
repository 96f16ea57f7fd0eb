import type { ACTION_STATES } from '../../protocols/admin/actions.ts'
import type { Transaction } from '../storage/db/database.ts'
import { createTables, type DatabaseSchema } from '../storage/db/schema.ts'
import { type Row, table } from '../storage/db/table.ts'

export type ActionState = (typeof ACTION_STATES)[number]

/** The `subject` of a message that concerns no living person, such as that an erased one has left a cohort. */
export const NOBODY = 0

/** Actions that have been decided and not yet delivered. */
export const outbox = table(
  'outbox',
  {
    decision_id: 'text',
    subject: 'integer',
    contract_id: 'text',
    rule_id: 'text',
    target: 'text',
    action_type: 'text',
    audit_class: 'text',
    // The purposes, with spaces between them, to which the action needed consent when it was decided.
    purpose: 'text?',
    params: 'text',
    variant: 'text?',
    idempotency_key: 'text',
    // This is 1 if the idempotency key does not name the person, and must be bound to their identity when the
    // action is sent.
    binds_identity: 'integer',
    // A manual request keeps its `[action_type, key]` from `action_keys` here until its first attempt, so
    // that the key can be freed if the request is denied or cancelled.
    unspent_key: 'text?',
    state: 'text',
    created_at: 'integer',
    expires_at: 'integer?',
    // The time from which the action has been allowed to go out.
    ready_at: 'integer',
    // The time of the next attempt or, while the action is claimed, the time at which the claim lapses.
    due_at: 'integer',
    // Names the replica that is sending the action, and that one attempt.
    claim: 'text?',
    attempts: 'integer',
    last_error: 'text?',
    requested_by: 'text?',
    approved_by: 'text?',
    // The operator who had the action sent although its bundle is retired.
    exempted_by: 'text?',
  },
  ['decision_id'],
  { columns: ['state', 'target', 'action_type', 'due_at'] },
  { columns: ['subject'] },
)
export type OutboxRow = Row<typeof outbox>

/** How each action ended. A dead letter that is retried ends more than once. `record_id` is its audit record. */
export const actionAcks = table(
  'action_acks',
  {
    decision_id: 'text',
    record_id: 'text',
    subject: 'integer',
    status: 'text',
    reason: 'text?',
    attempts: 'integer',
    recorded_at: 'integer',
    signed_ack: 'text?',
  },
  ['decision_id', 'record_id'],
  { columns: ['subject'] },
)

export const isRefusal = (status: string): boolean => status === 'denied' || status === 'cancelled'

/**
 * The idempotency keys that have been used. They do not contain the pseudonym, so they stay valid after a
 * salt rotation.
 */
export const actionKeys = table('action_keys', { subject: 'integer', action_type: 'text', key: 'text' }, [
  'subject',
  'action_type',
  'key',
])
export type ActionKey = Row<typeof actionKeys>

/** For each subject, what the rate limits need to know about their earlier actions. */
export const actionHistory = table('action_history', { subject: 'integer', history: 'text' }, ['subject'])

export const actionsSchema: DatabaseSchema = {
  name: 'actions',
  migrations: [createTables(outbox, actionAcks, actionKeys, actionHistory)],
}

export const actionKeyText = ({ subject, action_type, key }: ActionKey): string =>
  `${subject}\n${action_type}\n${key}`

/** Returns those of the given idempotency keys that have been used. */
export function usedKeys(tx: Transaction, keys: ActionKey[]): Promise<ActionKey[]> {
  const tuples = keys.map(({ subject, action_type, key }) => [subject, action_type, key])
  return tx.find(actionKeys, ['subject', 'action_type', 'key'], tuples)
}

/** The `last_error` of an action that a merge has withdrawn, because the person has had it under another id. */
export const WITHDRAWN_BY_MERGE = 'merged'

export const withdrawalReasonOf = ({ last_error }: OutboxRow): string =>
  last_error === WITHDRAWN_BY_MERGE ? last_error : 'inputs_erased'

/**
 * Empties the actions whose values may no longer be kept. The dispatcher later closes them with an audit
 * record.
 */
export async function withdrawActions(tx: Transaction, decisionIds: [string][]): Promise<void> {
  const emptied = (await tx.find(outbox, ['decision_id'], decisionIds)).map((row) => ({
    ...row,
    state: 'withdrawn',
    params: '{}',
    variant: null,
    idempotency_key: row.decision_id,
    // An attempt that is under way may still succeed, and the audit record must then say so.
    due_at: row.claim ? row.due_at : 0,
  }))
  await tx.insert(outbox, emptied, 'replace')
}
