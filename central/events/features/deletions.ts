import type { Transaction } from '../../storage/db/database.ts'
import { createTables, type DatabaseSchema } from '../../storage/db/schema.ts'
import { table, withUniqueSerials } from '../../storage/db/table.ts'

/**
 * What has been deleted or moved, in order, so that an export from a cursor can say so. A row is kept only while
 * a cursor needs it. The table has no `subject` column, because its rows must outlive an erasure.
 */
export const deletions = withUniqueSerials(
  table(
    'deletions',
    {
      position: 'serial',
      reason: 'text',
      subject_id: 'text?',
      // The key of the subject whose rows have changed, and must be exported again.
      subject_key: 'integer?',
      purpose: 'text?',
      event_type: 'text?',
      contract_id: 'text?',
      before: 'integer?',
    },
    ['position'],
  ),
)

/** The cursors that exports have handed out. `state` is the JSON of what each export had reached. */
export const exportCursors = table(
  'export_cursors',
  { cursor: 'text', issued_at: 'integer', deletion: 'integer', state: 'text' },
  ['cursor'],
)

export const exportsSchema: DatabaseSchema = {
  name: 'exports',
  migrations: [createTables(deletions, exportCursors)],
}

/** Only real subjects are exported, so nothing is noted of a sandbox. */
export type Deletion =
  | { reason: 'erasure'; subject_id: string }
  | { reason: 'revocation'; subject_id: string; subject_key?: number; purpose: string }
  /** The subject's events and decisions now belong to the subject with the key `into_key`. */
  | { reason: 'merge'; subject_id: string; into_key: number }
  /** The events of a type, by its stored name, that were emitted before a time. */
  | { reason: 'expiry'; event_type: string; contract_id?: string; before: number }
  /** The decisions that were made before a time. */
  | { reason: 'decision_expiry'; before: number }
  /** Values that had been marked as personal were erased from events and decisions. */
  | { reason: 'scrub' }

const BLANK = {
  subject_id: null,
  subject_key: null,
  purpose: null,
  event_type: null,
  contract_id: null,
  before: null,
}

/** Call this in the transaction that deletes, and before that transaction inserts any event. */
export function noteDeletions(tx: Transaction, made: readonly Deletion[]): Promise<void> {
  return tx.insert(
    deletions,
    made.map((each) => ({
      ...BLANK,
      ...each,
      ...(each.reason === 'merge' && { subject_key: each.into_key }),
    })),
  )
}
