import { toJsonLine } from '../../../daemon/http/json-lines.ts'
import type { ExportLine, RowDeletion } from '../../../protocols/admin/exports.ts'
import { deletions } from '../../events/features/deletions.ts'
import { PAGE_ROWS, type Transaction } from '../../storage/db/database.ts'
import type { EventForms } from './event-forms.ts'

/** What a warehouse has once it has loaded an export. */
export interface Reached {
  era: string
  /** The last position covered, in `events` or in the audit log. */
  position: number
  /** The last position covered in `deletions`. */
  deletion: number
  forms: EventForms
}

export interface ExportPlan {
  cursor: string
  /** Without this, the export has every row. */
  since: Reached | undefined
  until: Reached
  /** The caller gave a cursor from which there is no way on, and must drop its rows. */
  isReset: boolean
}

/** A part of an export, read a page at a time. `next` is where it goes on, unless the page was its last. */
export type Section<Place> = (
  after: Place | undefined,
) => Promise<{ lines: ExportLine[]; next?: Place | undefined }>

/** Some lines of an export, and where it goes on after them. */
export interface ExportPiece {
  text: string
  section: number
  place: unknown
}

/** A piece is handed over once it is this long, so that small pages do not each cross between threads. */
const PIECE_LENGTH = 1 << 18

/** Yields the lines of all sections, from after the last piece that was handed over. */
export async function* piecesOf(
  sections: Section<never>[],
  last: ExportPiece | undefined,
): AsyncGenerator<ExportPiece, void> {
  let { section, place } = last ?? { section: 0, place: undefined }
  for (let text = ''; section < sections.length; ) {
    const { lines, next } = await (sections[section] as Section<never>)(place as never)
    text += lines.map(toJsonLine).join('')
    place = next
    if (next === undefined) section++
    if (text.length < PIECE_LENGTH && section < sections.length) continue
    yield { text, section, place }
    text = ''
  }
}

export const fixedLines =
  (...lines: ExportLine[]): Section<never> =>
  async () => ({ lines })

export const RESET: RowDeletion = { op: 'delete', reason: 'reset' }

/** Starts a query of the deletions for these reasons that an export has to report. */
export const deletionsIn = (tx: Transaction, { since, until }: ExportPlan, reasons: string[]) =>
  tx
    .on(deletions)
    .selectFrom('deletions')
    .where('position', '>', since?.deletion ?? until.deletion)
    .where('position', '<=', until.deletion)
    .where('reason', 'in', reasons)

/** Reports whose rows have gone. Unless `byPurpose`, a revocation takes all of the person's rows. */
export function deletionsOfPeople(tx: Transaction, plan: ExportPlan, byPurpose: boolean): Section<number> {
  return async (after = 0) => {
    const rows = await deletionsIn(tx, plan, ['erasure', 'revocation', 'merge'])
      .select(['position', 'reason', 'subject_id', 'purpose'])
      .where('position', '>', after)
      .orderBy('position')
      .limit(PAGE_ROWS)
      .execute()
    const lines = rows.map(
      ({ reason, subject_id, purpose }): RowDeletion => ({
        op: 'delete',
        reason: reason as RowDeletion['reason'],
        subject_id: subject_id as string,
        ...(byPurpose && purpose !== null && { purpose }),
      }),
    )
    return { lines, next: rows[PAGE_ROWS - 1]?.position }
  }
}

/**
 * Sends again the earlier rows of each subject whom a deletion for these reasons has touched. `pageOf` reads the
 * rows of one subject.
 */
export function rowsOfTouched<Place>(
  tx: Transaction,
  plan: ExportPlan,
  reasons: string[],
  pageOf: (subject: number, after: Place | undefined) => ReturnType<Section<Place>>,
): Section<[subject: number, after?: Place]> {
  // The keys are read a page ahead. A section that starts again reads them again.
  let ahead: number[] = []
  return async (place) => {
    const [from = 0, after] = place ?? []
    ahead = ahead.filter((key) => key >= from)
    if (ahead.length === 0) {
      const keys = deletionsIn(tx, plan, reasons)
        .select('subject_key')
        .distinct()
        .where('subject_key', '>=', from)
      const rows = await keys.orderBy('subject_key').limit(PAGE_ROWS).execute()
      ahead = rows.map(({ subject_key }) => subject_key as number)
    }
    const [subject] = ahead
    if (subject === undefined) return { lines: [] }
    const { lines, next } = await pageOf(subject, subject === from ? after : undefined)
    return { lines, next: next === undefined ? [subject + 1] : [subject, next] }
  }
}
