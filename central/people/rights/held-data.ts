import { isDeepStrictEqual } from 'node:util'
import type { Bundle } from '../../../contracts/bundle.ts'
import type { ExportedEvent } from '../../../protocols/admin/rights.ts'
import { toHex } from '../../../protocols/bytes.ts'
import { instant } from '../../../protocols/time.ts'
import { describeDecision, withRecords } from '../../decisions/engine/stored.ts'
import { decisions } from '../../decisions/engine/tables.ts'
import { isRevoked } from '../../events/features/backlog.ts'
import { countsFrom } from '../../events/features/coverage.ts'
import { type EventRow, events } from '../../events/features/events.ts'
import { NO_LAYER, type RunningFeatures } from '../../events/features/running.ts'
import { featuresAt, readFeatures } from '../../events/features/store.ts'
import { PAGE_ROWS } from '../../storage/db/database.ts'
import type { Table } from '../../storage/db/table.ts'
import { type QuestionContext, streamedQuestion } from '../../storage/questions/question.ts'
import type { SubjectId } from '../identity/identifiers.ts'
import { consentHistories, personalTables, REAL, type Subject } from '../subjects/subjects.ts'
import { consentOf } from './consent.ts'
import { subjectsOf } from './context.ts'
import { type Fragment, itemsOf, membersOf } from './json-writer.ts'

// Reads what central holds of a person, as fragments of their export.

/** The tables that have their own section in an export, or hold nothing but bookkeeping. */
const PRESENTED = ['events', 'decisions', 'features', 'consent_changes', 'event_keys', 'merges', 'backlogs']
const ARRIVALS_AT_ONCE = 5000
const PIECE_LENGTH = 500_000

/** A fragment, and what is needed to go on after it. */
interface Page extends Fragment {
  /** Orders the pages of one person. */
  place: string
  decisionIds?: string[]
}

export interface HeldPiece {
  subject_id: SubjectId
  pages: Page[]
}

interface Source extends Pick<QuestionContext, 'tx' | 'progress'> {
  subject: Subject
  bundle: Bundle | undefined
  now: number
}

/** Yields the pages of one section that come after the mark `after`, each with its own mark. */
type Section = (after: string) => AsyncGenerator<{ mark: string; values: unknown[]; decisionIds?: string[] }>

const sortable = (number: number): string => `${number}`.padStart(16, '0')

/**
 * Describes an event under today's names. A field that today's contract hides is still held, and so is still
 * exported.
 */
function describeEvent(row: EventRow, bundle: Bundle | undefined): ExportedEvent {
  const { event_id, source, event_type, purpose } = row
  const type = bundle?.eventsByEveryName.get(event_type)
  const stored = JSON.parse(row.fields)
  const fields = type ? type.fromStored(stored) : stored
  return {
    event_id,
    source,
    event_type: type?.name ?? event_type,
    purpose,
    emitted_at: instant(row.emitted_at),
    ingested_at: instant(row.ingested_at),
    fields,
    ...(!isDeepStrictEqual(fields, stored) && { stored_fields: stored }),
  }
}

async function summaryOf(
  { tx, subject, bundle, now }: Source,
  { arrivals }: RunningFeatures,
): Promise<object> {
  const [snapshot] = bundle ? await featuresAt(tx, bundle, [subject], now) : []
  const own = tx.on(events).selectFrom('events').where('subject', '=', subject.key)
  const { stored } = await own
    .select(({ fn }) => fn.countAll<number>().as('stored'))
    .executeTakeFirstOrThrow()
  return {
    consent: await consentOf(tx, subject, bundle),
    expired_events: Math.max(0, arrivals - stored),
    features: snapshot?.features ?? {},
    counts_from: bundle ? await countsFrom(tx, bundle, now, await consentHistories(tx, [subject.key])) : {},
    noisy: {
      features: [...(bundle?.metrics.values() ?? [])].flatMap(({ key, isNoisy }) => (isNoisy ? key : [])),
      reports: snapshot?.reports ?? [],
    },
    dimensions: snapshot?.subject ?? {},
  }
}

const eventsOf = (
  { tx, progress, subject, bundle }: Source,
  { arrivals, backlog }: RunningFeatures,
): Section =>
  async function* (after) {
    for (let from = Number(after); from === 0 || from < arrivals; from += ARRIVALS_AT_ONCE) {
      progress(from, arrivals, 'reading events')
      const until = Math.min(from + ARRIVALS_AT_ONCE, arrivals)
      const rows = await tx.find(
        events,
        ['subject', ['arrival', '>'], ['arrival', '<']],
        [[subject.key, from - 1, until]],
      )
      const held = rows.filter((row) => !isRevoked(backlog, row)).sort((a, b) => a.arrival - b.arrival)
      yield { mark: sortable(until), values: held.map((row) => describeEvent(row, bundle)) }
    }
  }

function* pagesAfter(marks: string[], after: string): Generator<string[]> {
  const left = marks.filter((mark) => mark > after).sort()
  for (let at = 0; at < left.length; at += PAGE_ROWS) yield left.slice(at, at + PAGE_ROWS)
}

const decisionsOf = ({ tx, progress, subject }: Source): Section =>
  async function* (after) {
    const all = await tx.find(decisions, ['subject'], [[subject.key]], {
      columns: ['decided_at', 'decision_id'],
    })
    if (after === '') yield { mark: ' ', values: [] }
    const every = all.map((row) => `${sortable(row.decided_at)} ${row.decision_id}`)
    let done = every.filter((mark) => mark <= after).length
    for (const marks of pagesAfter(every, after)) {
      progress(done, every.length, 'reading decisions')
      done += marks.length
      const ids = marks.map((mark) => mark.slice(mark.indexOf(' ') + 1))
      const stored = await withRecords(
        tx,
        await tx.find(
          decisions,
          ['decision_id'],
          ids.map((id) => [id]),
        ),
      )
      const described = new Map(stored.map((each) => [each.row.decision_id, describeDecision(each)]))
      const decisionIds = subject.sandbox === REAL ? ids : []
      yield { mark: marks.at(-1) as string, values: ids.map((id) => described.get(id)), decisionIds }
    }
  }

const rowsOf = ({ tx, subject }: Source, table: Table): Section =>
  async function* (after) {
    const texts = (await tx.find(table, ['subject'], [[subject.key]])).map((row) =>
      JSON.stringify(
        Object.fromEntries(
          Object.entries(row)
            .filter(([name]) => name !== 'subject' && name !== 'handle')
            .map(([name, value]) => [name, value instanceof Uint8Array ? toHex(value) : value]),
        ),
      ),
    )
    for (const page of pagesAfter(texts, after))
      yield { mark: page.at(-1) as string, values: page.map((text) => JSON.parse(text)) }
  }

/** Yields the pages of one subject that come after the place `after`. */
async function* pagesOf(source: Source, after: string): AsyncGenerator<Page> {
  const { tx, subject } = source
  const root = subject.sandbox === REAL ? [] : ['dry_runs', subject.sandbox]
  const running = (await readFeatures(tx, NO_LAYER, [subject.key])).get(subject.key) as RunningFeatures
  const placeOf = (section: string): string => `${subject.sandbox}\n${section}\n`
  async function* list(section: string, path: string[], read: Section): AsyncGenerator<Page> {
    const start = placeOf(section)
    if (start < after && !after.startsWith(start)) return
    for await (const { mark, values, ...rest } of read(
      after.startsWith(start) ? after.slice(start.length) : '',
    ))
      yield { place: start + mark, ...itemsOf([...root, ...path], values), ...rest }
  }

  if (placeOf('1') > after)
    yield { place: placeOf('1'), ...membersOf(root, await summaryOf(source, running)) }
  yield* list('2', ['events'], eventsOf(source, running))
  yield* list('3', ['decisions'], decisionsOf(source))
  if (placeOf('4') > after) yield { place: placeOf('4'), ...membersOf([...root, 'other'], {}) }
  for (const table of (await personalTables(tx)).sort((a, b) => (a.name < b.name ? -1 : 1)))
    if (!PRESENTED.includes(table.name))
      yield* list(`5 ${table.name}`, ['other', table.name], rowsOf(source, table))
}

/** Most people fit into one piece. After an erasure of anyone, the rest of a larger person is read as it is then. */
export const HELD_DATA = streamedQuestion<
  { id: SubjectId; bundle: Bundle | undefined; now: number },
  HeldPiece
>(
  'held data',
  async function* ({ tx, progress }, { id, bundle, now }, last) {
    const subjects = await subjectsOf(tx, id)
    const subject_id = subjects[0].id
    const after = last?.pages.at(-1)?.place ?? ''
    let [pages, length]: [Page[], number] = [[], 0]
    for (const subject of subjects) {
      const source = { tx, progress, subject, bundle: subject.sandbox === REAL ? bundle : undefined, now }
      for await (const page of pagesOf(source, after)) {
        pages.push(page)
        length += page.text.length
        if (length < PIECE_LENGTH) continue
        yield { subject_id, pages }
        ;[pages, length] = [[], 0]
      }
    }
    if (pages.length > 0) yield { subject_id, pages }
  },
  { needsPrimary: true },
)
