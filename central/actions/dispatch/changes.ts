import { toUtf8 } from '../../../protocols/bytes.ts'
import { idOfBytes } from '../../../protocols/canonical.ts'
import { instant } from '../../../protocols/time.ts'
import { type AuditEntry, appendRecords, newRecordId } from '../../audit/log.ts'
import type { SubjectId } from '../../people/identity/identifiers.ts'
import { Consent } from '../../people/subjects/consent.ts'
import { REAL, readByKeys, type Subject } from '../../people/subjects/subjects.ts'
import type { Transaction } from '../../storage/db/database.ts'
import type { Row } from '../../storage/db/table.ts'
import { actionAcks, actionKeys, isRefusal, NOBODY, type OutboxRow, outbox } from '../outbox.ts'

export interface LockedAction {
  row: OutboxRow
  subject: Subject
}

/** Stands in for the subject of a message that has none. A section takes the place of its lock. */
const NO_SUBJECT: Subject = {
  key: NOBODY,
  id: '' as SubjectId,
  origin: '' as SubjectId,
  generation: 0,
  sandbox: REAL,
  consent: new Consent(Consent.NONE),
}

/** `rejected` and `failed` leave a dead letter. The others take the action out of the outbox. */
export type ActionOutcome =
  'success' | 'rejected' | 'failed' | 'unreachable' | 'withdrawn' | 'expired' | 'denied' | 'cancelled'

/** Collects the changes that a transaction makes to actions whose subjects it has locked. */
export class OutboxChanges {
  readonly #updated: OutboxRow[] = []
  readonly #changedColumns = new Set<keyof OutboxRow>(['decision_id'])
  readonly #removed: [decisionId: string][] = []
  readonly #freed: [subject: number, actionType: string, key: string][] = []
  readonly #acks: Row<typeof actionAcks>[] = []
  readonly #entries: AuditEntry[] = []

  constructor(readonly now: number) {}

  update({ row }: LockedAction, change: Partial<OutboxRow>): void {
    this.#updated.push(Object.assign(row, change))
    for (const column in change) this.#changedColumns.add(column as keyof OutboxRow)
  }

  /** Adds an audit record in the decision's own class, and returns its id. */
  record({ row, subject }: LockedAction, kind: string, details: object): string {
    const id = newRecordId(this.now)
    const body = {
      kind,
      record_id: id,
      recorded_at: instant(this.now),
      decision_id: row.decision_id,
      ...(subject.key !== NOBODY && { subject_id: subject.id }),
      action: { type: row.action_type, target: row.target },
      ...details,
    }
    this.#entries.push({ id, auditClass: row.audit_class, recordedAt: this.now, body })
    return id
  }

  end(locked: LockedAction, status: ActionOutcome, reason: string | null, actor?: string): void {
    if (status !== 'rejected' && status !== 'failed')
      this.close(locked, status, reason, actor ? { actor } : {})
    else {
      this.#acknowledge(locked, status, reason, {})
      this.update(locked, { state: 'dead', claim: null, last_error: reason })
    }
  }

  /** Takes an action out of the outbox, whatever its status. `details` go into the audit record. */
  close(
    locked: LockedAction,
    status: ActionOutcome,
    reason: string | null,
    details: object,
    signedAck?: string,
  ): void {
    const { decision_id, subject, unspent_key } = locked.row
    this.#acknowledge(locked, status, reason, details, signedAck)
    this.#removed.push([decision_id])
    if (unspent_key && isRefusal(status))
      this.#freed.push([subject, ...(JSON.parse(unspent_key) as [string, string])])
  }

  /**
   * Records how an action ended. A signed acknowledgement holds the device's key, so it is stored where an
   * erasure finds it, and the audit log gets only its hash.
   */
  #acknowledge(
    locked: LockedAction,
    status: ActionOutcome,
    reason: string | null,
    details: object,
    signedAck?: string,
  ): void {
    const { decision_id, subject, attempts } = locked.row
    const evidence = signedAck && { signed_ack_hash: idOfBytes(toUtf8(signedAck)) }
    const record_id = this.record(locked, 'action_ack', { status, reason, attempts, ...details, ...evidence })
    this.#acks.push({
      decision_id,
      record_id,
      subject,
      status,
      reason,
      attempts,
      recorded_at: this.now,
      signed_ack: signedAck ?? null,
    })
  }

  async save(tx: Transaction): Promise<void> {
    const columns = [...this.#changedColumns]
    await tx.update(
      outbox,
      this.#updated.map((row) => Object.fromEntries(columns.map((name) => [name, row[name]]))),
    )
    await tx.remove(outbox, ['decision_id'], this.#removed)
    await tx.remove(actionKeys, ['subject', 'action_type', 'key'], this.#freed)
    await tx.insert(actionAcks, this.#acks)
    await appendRecords(tx, this.#entries)
  }
}

/**
 * Changes actions in the outbox. All changes after a decision go through here. Rows are read under their
 * subjects' locks, so `visit` never sees, and cannot write back, one that an erasure or another replica has
 * removed.
 */
export async function changeActions(
  tx: Transaction,
  decisionIds: string[],
  now: number,
  visit: (locked: LockedAction, changes: OutboxChanges) => void,
): Promise<LockedAction[]> {
  const tuples = [...new Set(decisionIds)].map((id) => [id])
  const owners = await tx.find(outbox, ['decision_id'], tuples, { columns: ['subject'] })
  const keys = owners.map(({ subject }) => subject)
  if (keys.includes(NOBODY)) await tx.exclusive('outbox')
  const subjects = (await readByKeys(tx, keys, { lock: true })).set(NOBODY, NO_SUBJECT)
  const rows = await tx.find(outbox, ['decision_id'], tuples)
  // A merge has moved some actions to another subject while this waited for the locks.
  const asked = new Set(keys)
  if (rows.some(({ subject }) => !asked.has(subject))) return changeActions(tx, decisionIds, now, visit)
  const found = rows.flatMap((row) => {
    const subject = subjects.get(row.subject)
    return subject ? [{ row, subject }] : []
  })
  const changes = new OutboxChanges(now)
  for (const locked of found) visit(locked, changes)
  await changes.save(tx)
  return found
}
