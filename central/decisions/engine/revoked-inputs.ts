import { type outbox, withdrawActions } from '../../actions/outbox.ts'
import type { Transaction } from '../../storage/db/database.ts'
import type { Row } from '../../storage/db/table.ts'
import { decisions } from './tables.ts'

// Erases the inputs of decisions that used a purpose, and the values computed from them. The decisions themselves
// stay, but a waiting action that would send such values is withdrawn. The subject must be locked.

const names = (purposes: string, purpose: string): boolean => purposes.split(' ').includes(purpose)

async function erase(tx: Transaction, rows: Row<typeof decisions>[], purpose: string): Promise<void> {
  const withdrawn: [decisionId: string][] = []
  const affected = rows.filter(
    (row) =>
      (row.snapshot !== null && names(row.input_purposes, purpose)) || names(row.param_purposes, purpose),
  )
  for (const row of affected) {
    Object.assign(row, { snapshot: null, event_id: null })
    if (!names(row.param_purposes, purpose)) continue
    Object.assign(row, { params: row.plain_params, variant: null, param_purposes: '', plain_params: null })
    withdrawn.push([row.decision_id])
  }
  await tx.insert(decisions, affected, 'replace')
  await withdrawActions(tx, withdrawn)
}

export async function eraseInputs(
  tx: Transaction,
  subject: number,
  purpose: string,
  until: number = Number.MAX_SAFE_INTEGER,
): Promise<void> {
  await erase(tx, await tx.find(decisions, ['subject', ['decided_at', '<=']], [[subject, until]]), purpose)
}

export async function eraseInputsOf(tx: Transaction, ids: string[], purpose: string): Promise<void> {
  await erase(
    tx,
    await tx.find(
      decisions,
      ['decision_id'],
      ids.map((id) => [id]),
    ),
    purpose,
  )
}

/** Does the part that cannot wait, for a subject who has too many decisions for one transaction. */
export async function eraseInputsOfWaiting(tx: Transaction, subject: number, purpose: string): Promise<void> {
  const waiting = await tx
    .on(decisions)
    .withTables<{ outbox: Row<typeof outbox> }>()
    .selectFrom('outbox')
    .innerJoin('decisions', 'decisions.decision_id', 'outbox.decision_id')
    .selectAll('decisions')
    .where('outbox.subject', '=', subject)
    .where('param_purposes', '<>', '')
    .execute()
  await erase(tx, waiting, purpose)
}

/** Returns the ids of a subject's decisions that may have something to erase. */
export async function decisionsDrawingOn(
  tx: Transaction,
  subject: number,
  purpose: string,
): Promise<string[]> {
  const rows = await tx.find(decisions, ['subject'], [[subject]], {
    columns: ['decision_id', 'input_purposes', 'param_purposes'],
  })
  return rows
    .filter(({ input_purposes, param_purposes }) => names(`${input_purposes} ${param_purposes}`, purpose))
    .map(({ decision_id }) => decision_id)
}
