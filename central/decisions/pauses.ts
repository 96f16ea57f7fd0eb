import { PulseError } from '../../protocols/errors.ts'
import { appendRecords, metaEntry } from '../audit/log.ts'
import type { Transaction } from '../db/database.ts'
import type { Row } from '../db/table.ts'
import { rulePauses } from './tables.ts'

export function readPauses(tx: Transaction): Promise<Row<typeof rulePauses>[]> {
  return tx.on(rulePauses).selectFrom('rule_pauses').selectAll().orderBy('rule_id').execute()
}

/** The one change to what is decided that nobody signs. It can only hold a rule back, and it is audited. */
export async function setPause(
  tx: Transaction,
  { rule_id, reason, isPaused }: { rule_id: string; reason: string; isPaused: boolean },
  now: number,
): Promise<void> {
  await tx.exclusive('pauses')
  const [pause] = await tx.find(rulePauses, ['rule_id'], [[rule_id]])
  if (!isPaused && !pause) throw new PulseError('not_paused', `${rule_id} is not paused`)
  if (isPaused && pause) return
  if (isPaused) await tx.insert(rulePauses, [{ rule_id, reason, paused_at: now }])
  else await tx.remove(rulePauses, ['rule_id'], [[rule_id]])
  await appendRecords(tx, [metaEntry(isPaused ? 'rule_paused' : 'rule_resumed', now, { rule_id, reason })])
}
