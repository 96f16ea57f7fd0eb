import { newRecordId } from '../audit/log.ts'
import type { Subject } from '../people/subjects/subjects.ts'
import type { Transaction } from '../storage/db/database.ts'
import { createTables, type DatabaseSchema } from '../storage/db/schema.ts'
import { type Row, table } from '../storage/db/table.ts'
import { actionAcks, NOBODY, type OutboxRow, outbox } from './outbox.ts'

/**
 * What a webhook has been told of each person in a synced cohort. At most one message about a member is in the
 * outbox, so messages about one member cannot overtake each other there.
 */
export const cohortMembers = table(
  'cohort_members',
  {
    subject: 'integer',
    channel: 'text',
    cohort: 'text',
    // The webhook knows the member by this, also when an erasure or a rotation has ended their pseudonym.
    member_id: 'text',
    // The pseudonym under which they entered.
    subject_id: 'text',
    // The latest message: whether it is `entered` or `left`, its id in the outbox, and its time.
    change: 'text',
    message_id: 'text',
    changed_at: 'integer',
    // This is 1 if an earlier message may have reached the webhook.
    was_told: 'integer',
    // This is 1 if the member must be looked at without waiting for the next run.
    is_due: 'integer',
  },
  ['subject', 'channel', 'cohort'],
  { columns: ['is_due', 'channel', 'cohort'] },
)
export type MemberRow = Row<typeof cohortMembers>

/** Each sync's latest run. `after_subject` is the key after which the run continues, and null once it is complete. */
export const cohortRuns = table(
  'cohort_runs',
  {
    channel: 'text',
    cohort: 'text',
    contract_id: 'text',
    began_at: 'integer',
    after_subject: 'integer?',
    // Members who entered before this time are sent again.
    resync_at: 'integer',
    // The latest `resync_at` that a complete run has announced.
    announced_at: 'integer',
  },
  ['channel', 'cohort'],
)

export const cohortsSchema: DatabaseSchema = {
  name: 'cohorts',
  migrations: [createTables(cohortMembers, cohortRuns)],
}

export type LeavingReason = 'definition' | 'revocation' | 'erasure' | 'merge' | 'sync_ended'

/** The `rule_id` of a sync's messages. No rule can have it. */
export const SYNC_RULE_ID = '(cohort sync)'

/** Splits the `action_type` of a sync's message, such as `cohort_left:lapsed`. No action's name has a colon. */
export function cohortMessageOf(actionType: string): { type: string; cohort: string } | undefined {
  const [type = '', cohort] = actionType.split(':')
  return cohort === undefined ? undefined : { type, cohort }
}

/** Builds the outbox row of a message. Unless told otherwise, it needs no consent and outlasts its bundle. */
export function messageRow(
  change: 'entered' | 'left' | 'resynced',
  { subject, channel, cohort }: Pick<MemberRow, 'subject' | 'channel' | 'cohort'>,
  params: object,
  now: number,
): OutboxRow {
  const id = newRecordId(now)
  return {
    decision_id: id,
    subject,
    contract_id: '',
    rule_id: SYNC_RULE_ID,
    target: 'external_provider',
    action_type: `cohort_${change}:${cohort}`,
    audit_class: 'outbound_communication',
    purpose: null,
    params: JSON.stringify({ channel, cohort, ...params }),
    variant: null,
    idempotency_key: id,
    binds_identity: 0,
    unspent_key: null,
    state: 'pending',
    created_at: now,
    expires_at: null,
    ready_at: now,
    due_at: now,
    claim: null,
    attempts: 0,
    last_error: null,
    requested_by: null,
    approved_by: null,
    exempted_by: null,
  }
}

/** A member, and what has become of the latest message about them. */
export interface Membership {
  row: MemberRow
  /** The message, while it is in the outbox. */
  waiting: OutboxRow | undefined
  /** The message was dropped, because the person had revoked a purpose. */
  wasWithdrawn: boolean
  /** Some message may have reached the webhook. */
  isKnown: boolean
}

export async function membershipsOf(tx: Transaction, rows: MemberRow[]): Promise<Membership[]> {
  const ids = rows.map(({ message_id }) => [message_id])
  const messages = new Map((await tx.find(outbox, ['decision_id'], ids)).map((row) => [row.decision_id, row]))
  const acks = await tx.find(actionAcks, ['decision_id'], ids, {
    columns: ['decision_id', 'status', 'attempts'],
  })
  const withdrawn = new Set(acks.filter(({ status }) => status === 'withdrawn').map((ack) => ack.decision_id))
  const tried = new Set(acks.filter(({ attempts }) => attempts > 0).map((ack) => ack.decision_id))
  return rows.map((row) => {
    const waiting = messages.get(row.message_id)
    const isKnown = row.was_told === 1 || tried.has(row.message_id) || (waiting?.attempts ?? 0) > 0
    return { row, waiting, wasWithdrawn: withdrawn.has(row.message_id), isKnown }
  })
}

/** Deletes members together with their latest messages. Their subjects must be locked. */
export async function removeMembers(tx: Transaction, rows: MemberRow[]): Promise<void> {
  const ids = rows.map(({ message_id }) => [message_id])
  await tx.remove(outbox, ['decision_id'], ids)
  await tx.remove(actionAcks, ['decision_id'], ids)
  await tx.remove(
    cohortMembers,
    ['subject', 'channel', 'cohort'],
    rows.map(({ subject, channel, cohort }) => [subject, channel, cohort]),
  )
}

/**
 * Tells the webhooks that locked subjects are gone. Call it before their rows are deleted or moved. The messages
 * belong to no subject, so they outlive the person.
 */
export async function leaveCohorts(
  tx: Transaction,
  subjects: readonly Pick<Subject, 'key'>[],
  reason: 'erasure' | 'merge',
  now: number,
): Promise<void> {
  const keys = subjects.map(({ key }) => [key])
  const rows = await tx.find(cohortMembers, ['subject'], keys)
  const messages = (await membershipsOf(tx, rows))
    .filter(({ isKnown }) => isKnown)
    .map(({ row, waiting }) => {
      const { member_id, subject_id } = row
      const message = messageRow('left', { ...row, subject: NOBODY }, { member_id, subject_id, reason }, now)
      // An attempt that is under way must end first.
      return waiting?.claim ? { ...message, due_at: waiting.due_at } : message
    })
  await removeMembers(tx, rows)
  await tx.insert(outbox, messages)
}

/** Has the cohorts of locked subjects looked at again at once, as after a revocation. */
export async function recheckCohorts(tx: Transaction, keys: readonly number[]): Promise<void> {
  const tuples = Array.from(new Set(keys), (key) => [key])
  const rows = await tx.find(cohortMembers, ['subject'], tuples)
  await tx.insert(
    cohortMembers,
    rows.map((row) => ({ ...row, is_due: 1 })),
    'replace',
  )
}
