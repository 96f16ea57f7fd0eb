import type { DecisionUpsert, RowDeletion } from '../../../protocols/admin/exports.ts'
import { instant } from '../../../protocols/time.ts'
import { auditRecords } from '../../audit/tables.ts'
import { decisions } from '../../decisions/engine/tables.ts'
import { REAL, readByKeys } from '../../people/subjects/subjects.ts'
import { PAGE_ROWS, type Transaction } from '../../storage/db/database.ts'
import { streamedQuestion } from '../../storage/questions/question.ts'
import {
  deletionsIn,
  deletionsOfPeople,
  type ExportPiece,
  type ExportPlan,
  fixedLines,
  piecesOf,
  RESET,
  rowsOfTouched,
  type Section,
} from './sections.ts'

// A decision's position is that of its audit record. Records are appended under one lock, so they commit in order.

const COLUMNS = [
  ...(['decision_id', 'subject', 'rule_id', 'rule_version', 'action_type', 'audit_class'] as const),
  ...(['contract_id', 'decided_at', 'variant', 'params'] as const),
]

/** A decision is exported under its person's pseudonym of today, so that it can be joined with their events. */
async function upserts(tx: Transaction, records: { record_id: string }[]): Promise<DecisionUpsert[]> {
  const ids = records.map(({ record_id }) => [record_id])
  const rows = await tx.find(decisions, ['decision_id'], ids, { columns: COLUMNS })
  const subjects = await readByKeys(
    tx,
    rows.map(({ subject }) => subject),
  )
  return rows.flatMap(({ decision_id, subject: key, ...row }): DecisionUpsert[] => {
    const subject = subjects.get(key)
    if (subject?.sandbox !== REAL) return []
    const values = { decided_at: instant(row.decided_at), params: JSON.parse(row.params) }
    return [{ op: 'upsert', decision_id, subject_id: subject.id, ...row, ...values }]
  })
}

function expiry(tx: Transaction, plan: ExportPlan): Section<never> {
  return async () => {
    const { latest } = await deletionsIn(tx, plan, ['decision_expiry'])
      .select(({ fn }) => fn.max<number | null>('before').as('latest'))
      .executeTakeFirstOrThrow()
    const line = (before: number): RowDeletion => ({
      op: 'delete',
      reason: 'expiry',
      before: instant(before),
    })
    return { lines: latest === null ? [] : [line(latest)] }
  }
}

export const EXPORT_DECISIONS = streamedQuestion<{ plan: ExportPlan }, ExportPiece>(
  'export decisions',
  ({ tx, progress }, { plan }, last) => {
    const known = plan.since?.position ?? -1
    // A revocation keeps a decision, but erases the values in it that were computed under the purpose.
    const changed = rowsOfTouched<string>(tx, plan, ['merge', 'revocation'], async (subject, after = '') => {
      const own = tx
        .on(decisions)
        .selectFrom('decisions')
        .select('decision_id')
        .where('subject', '=', subject)
      const rows = await own
        .where('decision_id', '>', after)
        .orderBy('decision_id')
        .limit(PAGE_ROWS)
        .execute()
      const ids = rows.map(({ decision_id }) => [decision_id])
      const records = await tx.find(auditRecords, ['record_id'], ids, { columns: ['record_id', 'position'] })
      const earlier = records.filter(({ position }) => position <= known)
      return { lines: await upserts(tx, earlier), next: rows[PAGE_ROWS - 1]?.decision_id }
    })
    const added: Section<number> = async (after = known) => {
      progress(after - known, plan.until.position - known)
      const records = await tx
        .on(auditRecords)
        .selectFrom('audit_records')
        .select(['position', 'record_id'])
        .where('position', '>', after)
        .where('position', '<=', plan.until.position)
        .orderBy('position')
        .limit(PAGE_ROWS)
        .execute()
      return { lines: await upserts(tx, records), next: records[PAGE_ROWS - 1]?.position }
    }
    return piecesOf(
      [
        fixedLines(...(plan.isReset ? [RESET] : [])),
        deletionsOfPeople(tx, plan, false),
        expiry(tx, plan),
        changed,
        added,
        fixedLines({ op: 'cursor', cursor: plan.cursor }),
      ] as Section<never>[],
      last,
    )
  },
)
