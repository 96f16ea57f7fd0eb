import type { Snapshot } from '../../../policy/snapshot.ts'
import type { DecisionView } from '../../../protocols/admin/decisions.ts'
import { toHex } from '../../../protocols/bytes.ts'
import { instant } from '../../../protocols/time.ts'
import { auditRecords } from '../../audit/tables.ts'
import type { EventKey } from '../../events/features/events.ts'
import { REAL } from '../../people/subjects/subjects.ts'
import type { Transaction } from '../../storage/db/database.ts'
import type { Row } from '../../storage/db/table.ts'
import { decisions } from './tables.ts'

/** A decision and its audit record. A decision from a dry run has no record. */
export interface StoredDecision {
  row: Row<typeof decisions>
  record: Row<typeof auditRecords> | undefined
}

/** What a decision was made from. The audit body holds the hash of `inputsText`, which must never change. */
export interface DecisionInputs {
  nonce: string
  /** This is null once the event has expired. Pulse 0.2 wrote it into the text, where it stays. */
  event_id: string | null
  snapshot: Snapshot
}

export const inputsText = (inputs: Omit<DecisionInputs, 'event_id'>): string =>
  JSON.stringify({ version: 2, ...inputs })

/**
 * Returns a decision's inputs, or nothing if they were erased or the decision was manual. Inputs with no
 * version are from Pulse 0.2.
 */
export function inputsIn({ snapshot: text, event_id }: Row<typeof decisions>): DecisionInputs | undefined {
  if (text === null) return undefined
  const inputs: DecisionInputs & { version?: number } = { event_id, ...JSON.parse(text) }
  if (inputs.version === undefined) inputs.snapshot.arithmetic = 'doubles'
  return inputs
}

/** Takes the ids of deleted events out of the decisions that they triggered. */
export async function eraseEventIds(tx: Transaction, deleted: readonly EventKey[]): Promise<void> {
  if (deleted.length === 0) return
  const ids = new Set(deleted.map(({ subject, event_id }) => `${subject} ${event_id}`))
  const alike = await tx
    .on(decisions)
    .selectFrom('decisions')
    .select(['decision_id', 'subject', 'event_id'])
    .where('subject', 'in', [...new Set(deleted.map(({ subject }) => subject))])
    .where('event_id', 'in', [...new Set(deleted.map(({ event_id }) => event_id))])
    .execute()
  const naming = alike.filter(({ subject, event_id }) => ids.has(`${subject} ${event_id}`))
  await tx.update(
    decisions,
    naming.map(({ decision_id }) => ({ decision_id, event_id: null })),
  )
}

export async function withRecords(tx: Transaction, rows: Row<typeof decisions>[]): Promise<StoredDecision[]> {
  const records = await tx.find(
    auditRecords,
    ['record_id'],
    rows.map(({ decision_id }) => [decision_id]),
  )
  const byId = new Map(records.map((record) => [record.record_id, record]))
  return rows.map((row) => ({ row, record: byId.get(row.decision_id) }))
}

export function describeDecision({ row, record }: StoredDecision): DecisionView {
  const { decision_id, rule_id, rule_version, subject_id, action_type, variant, audit_class, contract_id } =
    row
  return {
    decision_id,
    rule_id,
    rule_version,
    subject_id,
    action_type,
    params: JSON.parse(row.params),
    variant,
    audit_class,
    contract_id,
    decided_at: instant(row.decided_at),
    dry_run: row.sandbox === REAL ? null : row.sandbox,
    inputs: row.snapshot === null ? null : { event_id: row.event_id, ...JSON.parse(row.snapshot) },
    audit: record
      ? {
          index: record.position,
          salt: record.salt && toHex(record.salt),
          body: JSON.parse(record.body ?? 'null'),
        }
      : null,
  }
}
