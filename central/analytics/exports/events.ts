import type { Bundle } from '../../../contracts/bundle.ts'
import type { EventUpsert, RowDeletion } from '../../../protocols/admin/exports.ts'
import { instant } from '../../../protocols/time.ts'
import { refuses } from '../../events/features/deletions.ts'
import { type EventSample, events } from '../../events/features/events.ts'
import { REAL, readByKeys } from '../../people/subjects/subjects.ts'
import type { Transaction } from '../../storage/db/database.ts'
import type { Row } from '../../storage/db/table.ts'
import { streamedQuestion } from '../../storage/questions/question.ts'
import { changedTypes, fieldsUnder, formOf } from './event-forms.ts'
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

/** Each channel's bundle is a field of its own, since only so does it reach a question's thread. */
export type EventsInput = { plan: ExportPlan } & Record<`bundle${number}`, Bundle>

/** An event may have 64 KiB, which limits a page to 32 MiB. */
const PAGE = 500

type StoredEvent = Row<typeof events>

/**
 * Returns a function that turns rows into lines. It leaves out dry runs, people whose erasure has begun, and events that a
 * merge has left without consent.
 */
function upsertsUnder(tx: Transaction, { plan, ...channels }: EventsInput) {
  const types = Object.values<Bundle>(channels).flatMap((bundle) => [...bundle.events.values()])
  const purposes = Object.values<Bundle>(channels).flatMap((bundle) => [...bundle.purposes.values()])
  const converters = new Map<string, ReturnType<typeof fieldsUnder>>()
  return async (rows: StoredEvent[]): Promise<EventUpsert[]> => {
    const subjects = await readByKeys(
      tx,
      rows.map(({ subject }) => subject),
    )
    return rows.flatMap((row): EventUpsert[] => {
      const [subject, stored] = [subjects.get(row.subject), row.event_type]
      if (subject?.sandbox !== REAL || refuses(subject, row.purpose)) return []
      const purpose = purposes.find(({ name }) => name === row.purpose)
      if (purpose && !subject.consent.holds(purpose)) return []
      const form = formOf(plan.until.forms, stored)
      const type = () => types.find(({ storedName }) => storedName === stored)
      const convert = converters.get(stored) ?? fieldsUnder(form, type())
      converters.set(stored, convert)
      return [
        {
          op: 'upsert',
          subject_id: subject.id,
          source: row.source,
          event_id: row.event_id,
          event_type: form.name,
          purpose: row.purpose,
          contract_id: row.contract_id,
          emitted_at: instant(row.emitted_at),
          ingested_at: instant(row.ingested_at),
          sample_rate: (JSON.parse(row.sample ?? 'null') as EventSample | null)?.rate ?? 1,
          fields: convert(JSON.parse(row.fields)),
        },
      ]
    })
  }
}

/** A retention run notes the same expiry with each of its pages, and only the latest time matters. */
function expiries(tx: Transaction, plan: ExportPlan): Section<never> {
  return async () => {
    const rows = await deletionsIn(tx, plan, ['expiry'])
      .select(({ fn }) => ['event_type', 'contract_id', fn.max<number>('before').as('latest')])
      .groupBy(['event_type', 'contract_id'])
      .execute()
    const lines = rows.map(
      ({ event_type, contract_id, latest }): RowDeletion => ({
        op: 'delete',
        reason: 'expiry',
        event_type: formOf(plan.until.forms, event_type as string).name,
        ...(contract_id !== null && { contract_id }),
        before: instant(latest),
      }),
    )
    return { lines }
  }
}

export const EXPORT_EVENTS = streamedQuestion<EventsInput, ExportPiece>(
  'export events',
  ({ tx, progress }, input, last) => {
    const { plan } = input
    const { since, until } = plan
    const upserts = upsertsUnder(tx, input)
    const changed = since ? changedTypes(since.forms, until.forms) : []
    const known = since?.position ?? 0
    const first = changed.length > 0 ? 0 : known
    const all = () => tx.on(events).selectFrom('events').selectAll()

    const resets = changed.map((type) => ({ ...RESET, event_type: formOf(since?.forms ?? {}, type).name }))
    const touched = rowsOfTouched<[emittedAt: number, position: number]>(
      tx,
      plan,
      ['merge', 'regrant'],
      async (subject, [time, position] = [Number.MIN_SAFE_INTEGER, 0]) => {
        const rows = await all()
          .where('subject', '=', subject)
          .where('emitted_at', '>=', time)
          .where((where) => where.or([where('emitted_at', '>', time), where('position', '>', position)]))
          .orderBy('emitted_at')
          .orderBy('position')
          .limit(PAGE)
          .execute()
        const earlier = rows.filter((row) => row.position <= known && !changed.includes(row.event_type))
        const end = rows[PAGE - 1]
        return { lines: await upserts(earlier), next: end && [end.emitted_at, end.position] }
      },
    )
    const added: Section<number> = async (after = first) => {
      progress(after - first, until.position - first)
      const range = all().where('position', '>', after).where('position', '<=', until.position)
      const rows = await range.orderBy('position').limit(PAGE).execute()
      const wanted = rows.filter((row) => row.position > known || changed.includes(row.event_type))
      return { lines: await upserts(wanted), next: rows[PAGE - 1]?.position }
    }
    return piecesOf(
      [
        fixedLines(...(plan.isReset ? [RESET] : resets)),
        deletionsOfPeople(tx, plan, true),
        expiries(tx, plan),
        touched,
        added,
        fixedLines({ op: 'cursor', cursor: plan.cursor }),
      ] as Section<never>[],
      last,
    )
  },
)
