import { REAL, type Subject } from '../../people/subjects/subjects.ts'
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
  | { reason: 'revocation'; subject_id: string; subject_key: number; purpose: string }
  /** The subject's events and decisions now belong to the subject with the key `into_key`. */
  | { reason: 'merge'; subject_id: string; into_key: number }
  /** The events of a type, by its stored name, that were emitted before a time. */
  | { reason: 'expiry'; event_type: string; contract_id?: string; before: number }
  /** The decisions that were made before a time. */
  | { reason: 'decision_expiry'; before: number }
  /** Values that had been marked as personal were erased from events and decisions. */
  | { reason: 'scrub' }
  /** The subject consents again, so events that exports withheld may be sent. */
  | { reason: 'regrant'; subject_key: number }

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

/**
 * Whether a subject refuses a purpose now. A refusal that was inherited in a merge deletes no events, but they may not
 * be processed.
 */
export const refuses = ({ consent }: Subject, name: string): boolean =>
  consent.revokedAt(name) !== undefined && consent.grantedAt(name) === undefined

/** Notes which of the subjects, whose consent has just changed, consent to a purpose that they once refused. */
export function noteRegrants(tx: Transaction, changed: Iterable<Subject>): Promise<void> {
  const hasRegranted = (subject: Subject): boolean =>
    subject.consent.purposes.some(
      (name) => subject.consent.revokedAt(name) !== undefined && !refuses(subject, name),
    )
  const subjects = [...changed].filter((subject) => subject.sandbox === REAL && hasRegranted(subject))
  return noteDeletions(
    tx,
    subjects.map(({ key }) => ({ reason: 'regrant', subject_key: key })),
  )
}
