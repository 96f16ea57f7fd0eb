import { PulseError } from '../../../protocols/errors.ts'
import { appendRecords, metaEntry } from '../../audit/log.ts'
import type { Transaction } from '../../storage/db/database.ts'
import type { Row } from '../../storage/db/table.ts'
import { rulePauses } from './tables.ts'

type Pause = Row<typeof rulePauses>

/** Returns all pauses of rules, including those that have ended. */
export function allPauses(tx: Transaction): Promise<Pause[]> {
  return tx.on(rulePauses).selectFrom('rule_pauses').selectAll().execute()
}

export function readPauses(tx: Transaction): Promise<Pause[]> {
  const query = tx.on(rulePauses).selectFrom('rule_pauses').selectAll()
  return query.where('resumed_at', 'is', null).orderBy('rule_id').execute()
}

/** Returns the ids of the paused rules. Ingest asks in every transaction, so this builds no query. */
export async function pausedRules(tx: Transaction): Promise<string[]> {
  const all = await tx.find(rulePauses, [['rule_id', '>']], [['']], { columns: ['rule_id', 'resumed_at'] })
  return all.flatMap(({ rule_id, resumed_at }) => (resumed_at === null ? rule_id : [])).sort()
}

/**
 * Pauses or resumes a rule. This changes decisions without a signature, so it can only hold a rule back, and
 * it is audited.
 */
export async function setPause(
  tx: Transaction,
  { rule_id, reason, isPaused, actor }: { rule_id: string; reason: string; isPaused: boolean; actor: string },
  now: number,
): Promise<void> {
  await tx.exclusive('pauses')
  const pause = (await readPauses(tx)).find((each) => each.rule_id === rule_id)
  if (!isPaused && !pause) throw new PulseError('not_paused', `${rule_id} is not paused`)
  if (isPaused && pause) return
  const row = pause ? { ...pause, resumed_at: now } : { rule_id, reason, paused_at: now, resumed_at: null }
  await tx.insert(rulePauses, [row], 'replace')
  await appendRecords(tx, [
    metaEntry(isPaused ? 'rule_paused' : 'rule_resumed', now, { rule_id, reason, actor }),
  ])
}
