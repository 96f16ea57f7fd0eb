import type { ObservedEvent } from '../../../contracts/semantic/definitions.ts'
import type { EventType } from '../../../contracts/telemetry/read.ts'
import type { ColumnCondition, Transaction } from '../../storage/db/database.ts'
import { createPartitions } from '../../storage/db/partitions.ts'
import { type NewRow, type Row, table, withUniqueSerials } from '../../storage/db/table.ts'
import { EVENT_PARTITIONS } from './retention-groups.ts'

/**
 * The type and the fields are stored under the first names that they had, and `EventType.fromStored`
 * translates them. No index holds `event_id`: `DuplicateKeys` knows which ids have been used.
 */
export const events = withUniqueSerials(
  table(
    'events',
    {
      event_id: 'text',
      subject: 'integer',
      source: 'text',
      emitted_at: 'integer',
      ingested_at: 'integer',
      event_type: 'text',
      purpose: 'text',
      contract_id: 'text',
      fields: 'text',
      // The event's number among the subject's events, which orders those of the same millisecond.
      arrival: 'integer',
      // The JSON of an `EventSample`, if the event's type was sampled.
      sample: 'text?',
      // How long an outage of Pulse had delayed the event when it came in, if at all.
      waited_ms: 'integer?',
      // `RetentionGroups` gives this number.
      retention_group: 'integer',
      // This grows with each insert, and never changes.
      position: 'serial',
    },
    ['position'],
    // With the group, which implies the type, insights can count events from this index alone.
    { columns: ['subject', 'emitted_at', 'arrival', 'retention_group'] },
    { columns: ['retention_group', 'emitted_at'] },
  ),
)
export type EventRow = Row<typeof events>
export type NewEventRow = NewRow<typeof events>
export type EventKey = Pick<EventRow, 'event_id' | 'subject' | 'source'>

export const eventKey = ({ event_id, subject, source }: EventKey): string =>
  `${subject}\n${source}\n${event_id}`

export interface EventSample {
  rate: number
  strategy: EventType['sampleStrategy']
}

/** What metrics need of an event. */
export interface PastEvent extends ObservedEvent {
  purpose: string
  arrival?: number
  sample?: EventSample | undefined
}

const PAST_COLUMNS = [
  'subject',
  'event_type',
  'purpose',
  'emitted_at',
  'arrival',
  'fields',
  'sample',
] as const

export function pastEventOf(row: Pick<NewEventRow, (typeof PAST_COLUMNS)[number]>): PastEvent {
  return {
    type: row.event_type,
    purpose: row.purpose,
    emittedAt: row.emitted_at,
    arrival: row.arrival,
    fields: JSON.parse(row.fields),
    sample: row.sample === null ? undefined : JSON.parse(row.sample),
  }
}

export async function insertEvents(tx: Transaction, rows: readonly NewEventRow[]): Promise<void> {
  await createPartitions(tx, EVENT_PARTITIONS, rows)
  await tx.insert(events, rows)
}

/** Deletes events that have been read. All that places a row is named, so that only its partition is searched. */
export function removeEvents(tx: Transaction, rows: readonly EventRow[]): Promise<void> {
  return tx.remove(
    events,
    ['position', 'retention_group', 'emitted_at'],
    rows.map(({ position, retention_group, emitted_at }) => [position, retention_group, emitted_at]),
  )
}

/** Stores changed events in their positions. Their subjects must be locked. */
export async function replaceEvents(tx: Transaction, rows: readonly EventRow[]): Promise<void> {
  await removeEvents(tx, rows)
  await tx.insert({ ...events, columns: { ...events.columns, position: 'integer' as const } }, rows)
}

/**
 * Returns the stored events that have the given keys, by `eventKey`. A copy nearly always has the time of the
 * original, and only for one that does not are all of its subject's events searched.
 */
export async function findEvents(
  tx: Transaction,
  copies: readonly (EventKey & { emitted_at: number })[],
): Promise<Map<string, EventRow>> {
  const found = new Map<string, EventRow>()
  const times = copies.map(({ emitted_at }) => emitted_at).sort((a, b) => a - b)
  for (const isNearby of [true, false]) {
    const rest = copies.filter((copy) => !found.has(eventKey(copy)))
    if (rest.length === 0) break
    const rows = await tx
      .on(events)
      .selectFrom('events')
      .selectAll()
      .where('subject', 'in', [...new Set(rest.map(({ subject }) => subject))])
      .where('event_id', 'in', [...new Set(rest.map(({ event_id }) => event_id))])
      .$if(isNearby, (query) =>
        query.where((eb) => eb.between('emitted_at', times[0] as number, times.at(-1) as number)),
      )
      .execute()
    for (const row of rows) found.set(eventKey(row), row)
  }
  return found
}

/** A subject, and the times after which and up to which its events are wanted. */
export type SubjectTimeRange = [subject: number, after: number, until: number]

/**
 * Returns the events in the time ranges by subject, oldest first. Each appears once even if ranges overlap.
 * `before` gives the arrival from which on a subject's events are left out.
 */
export async function eventsIn(
  tx: Transaction,
  spans: SubjectTimeRange[],
  before?: (subject: number) => number,
): Promise<Map<number, PastEvent[]>> {
  const within: ColumnCondition<typeof events>[] = ['subject', ['emitted_at', '>'], ['emitted_at', '<=']]
  const options = { columns: [...PAST_COLUMNS, 'position' as const] }
  const rows = before
    ? await tx.find(
        events,
        [...within, ['arrival', '<']],
        spans.map((span) => [...span, before(span[0])]),
        options,
      )
    : await tx.find(events, within, spans, options)
  const bySubject = new Map<number, PastEvent[]>(spans.map(([subject]) => [subject, []]))
  rows.sort((a, b) => a.emitted_at - b.emitted_at || a.arrival - b.arrival)
  for (const row of new Map(rows.map((each) => [each.position, each])).values()) {
    bySubject.get(row.subject)?.push(pastEventOf(row))
  }
  return bySubject
}

export function deleteEvents(tx: Transaction, subject: number, purpose: string): Promise<void> {
  return tx.remove(events, ['subject', 'purpose'], [[subject, purpose]])
}
