import { sql } from 'kysely'
import type { Transaction } from '../../storage/db/database.ts'
import { LONG_HISTORY } from './backlog.ts'
import { type EventRow, events, type SubjectTimeRange } from './events.ts'

// Reads the events of a subject who has too many to hold at once.

/** A place in a subject's events, which are in the order of their times and then of their arrivals. */
export type EventCursor = [emittedAt: number, arrival: number]

export const laterThan = (time: number): EventCursor => [time, Number.MAX_SAFE_INTEGER]
export const cursorAt = ({ emitted_at, arrival }: EventRow): EventCursor => [emitted_at, arrival]

/** Returns the next events of a subject. A page of fewer than `LONG_HISTORY` is the last. */
export function eventsAfter(
  tx: Transaction,
  subject: number,
  [time, arrival]: EventCursor,
): Promise<EventRow[]> {
  return tx
    .on(events)
    .selectFrom('events')
    .selectAll()
    .where('subject', '=', subject)
    .where('emitted_at', '>=', time)
    .where(sql<boolean>`(emitted_at, arrival) > (${time}, ${arrival})`)
    .orderBy('emitted_at')
    .orderBy('arrival')
    .limit(LONG_HISTORY)
    .execute()
}

export async function* eventPages(
  tx: Transaction,
  subject: number,
  start: EventCursor,
): AsyncGenerator<EventRow[]> {
  for (let cursor: EventCursor | undefined = start; cursor; ) {
    const page = await eventsAfter(tx, subject, cursor)
    yield page
    const last = page[LONG_HISTORY - 1]
    cursor = last && cursorAt(last)
  }
}

/** Returns the time of the newest of a subject's events that arrived before `before`. */
export async function newestTime(
  tx: Transaction,
  subject: number,
  before: number,
): Promise<number | undefined> {
  const own = tx.on(events).selectFrom('events').select('emitted_at').where('subject', '=', subject)
  const newest = await own
    .where('arrival', '<', before)
    .orderBy('emitted_at', 'desc')
    .limit(1)
    .executeTakeFirst()
  return newest?.emitted_at
}

/**
 * Returns the subjects of whom a range holds a long history, among the events that arrived before `before`. It reads
 * no more of a range than that takes, and only from the index.
 */
export async function longAmong(
  tx: Transaction,
  spans: readonly SubjectTimeRange[],
  before: (subject: number) => number = () => Number.MAX_SAFE_INTEGER,
): Promise<Set<number>> {
  if (spans.length === 0) return new Set()
  const values = spans.map((span) => `(${[...span, before(span[0])].map(Math.floor)})`)
  const query = sql<{
    owner: number
  }>`with spans (owner, after, until, before) as (values ${sql.raw(values.join())})
    select owner from spans where (
      select 1 from events
      where subject = spans.owner and emitted_at > spans.after and emitted_at <= spans.until and arrival < spans.before
      limit 1 offset ${sql.lit(LONG_HISTORY)}
    ) is not null`
  return new Set((await query.execute(tx.on(events))).rows.map(({ owner }) => Number(owner)))
}
