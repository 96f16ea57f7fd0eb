import { sql } from 'kysely'
import type { Aggregate } from '../../../contracts/semantic/definitions.ts'
import type { Transaction } from '../../storage/db/database.ts'
import {
  givenRows,
  integer,
  integers,
  joined,
  type Sql,
  selectList,
  selectRows,
  selectValue,
} from '../../storage/db/json-rows.ts'
import type { EventSample, PastEvent, SubjectTimeRange } from './events.ts'
import { spanning } from './people-pages.ts'
import { sampledDays } from './sampling-gaps.ts'

/** One event type, as a question reads it. */
export interface ReadType {
  storedName: string
  /** The retention groups that its stored events are in. */
  groups: number[]
  /** Whether more is needed of an event than its time, which only the table has. */
  needsDetails: boolean
  isSampled: boolean
}

export type Details = [fields: PastEvent['fields'], arrival: number, sample?: EventSample]
/** Each event is a number that holds its time and its type, followed by its details if they are needed. */
type Items = (number | Details)[]

export const DETAILS = sql`'[' || fields || ',' || arrival || coalesce(',' || sample, '') || ']'`
const NO_DETAILS: Details = [Object.freeze({}), 0]
const IN_ORDER = sql`emitted_at, arrival`

export function eventOf(type: string, emittedAt: number, details: Details = NO_DETAILS): PastEvent {
  return { type, purpose: '', emittedAt, fields: details[0], arrival: details[1], sample: details[2] }
}

/** Each person's events, oldest first. They become objects only when they are asked for, and so are soon garbage. */
export class Histories {
  readonly #items = new Map<number, Items>()

  /** `list` has a subject and some of its events in turn. */
  constructor(
    private readonly types: readonly ReadType[],
    list: (number | Items)[],
  ) {
    for (let index = 0; index < list.length; index += 2) {
      const [subject, items] = [list[index] as number, list[index + 1] as Items]
      this.#items.set(
        subject,
        list[index - 2] === subject ? (this.#items.get(subject) as Items).concat(items) : items,
      )
    }
  }

  /** The subjects who have any events. */
  keys(): Iterable<number> {
    return this.#items.keys()
  }

  of(subject: number): PastEvent[] {
    const { types } = this
    const items = this.#items.get(subject)
    const history: PastEvent[] = []
    for (let at = 0; items && at < items.length; ) {
      const code = items[at++] as number
      const emittedAt = Math.floor(code / types.length)
      const { storedName, needsDetails } = types[code - emittedAt * types.length] as ReadType
      history.push(eventOf(storedName, emittedAt, needsDetails ? (items[at++] as Details) : NO_DETAILS))
    }
    return history
  }
}

/** Finds the retention groups with one step through their index for each. */
function storedGroups(tx: Transaction): Promise<{ id: number; type: string }[]> {
  return selectRows(
    tx,
    sql`with recursive found(id) as (
        select min(retention_group) from events
        union all
        select (select min(retention_group) from events where retention_group > id) from found where id is not null)
      select id, (select event_type from events where retention_group = id order by emitted_at limit 1) as type
      from found where id is not null`,
  )
}

async function sampledAmong(tx: Transaction, storedNames: readonly string[]): Promise<string[]> {
  const days = await tx.find(
    sampledDays,
    ['event_type'],
    storedNames.map((name) => [name]),
  )
  return days.map(({ event_type }) => event_type)
}

export function detailedTypesOf({ sources, storedEvents, spec }: Aggregate): readonly string[] {
  const readsMore = sources.some(({ field, filter }) => field || filter.term.kind !== 'constant')
  return readsMore || spec.keeps ? storedEvents : []
}

/** Sorts time ranges, and joins those of one subject that overlap. */
function disjoint(spans: readonly SubjectTimeRange[]): SubjectTimeRange[] {
  const merged: SubjectTimeRange[] = []
  for (const span of spans.toSorted((a, b) => a[0] - b[0] || a[1] - b[1])) {
    const last = merged.at(-1)
    if (last?.[0] === span[0] && span[1] <= last[2])
      merged[merged.length - 1] = [last[0], last[1], Math.max(last[2], span[2])]
    else merged.push(span)
  }
  return merged
}

/**
 * Reads the events of some types for many people at once. An event's subject, time and retention group are all in one
 * index, and the group tells its type. So the table is read only for the events whose fields an aggregate looks at.
 * The events that it returns have no `purpose`.
 */
export class EventReader {
  readonly #item: Sql
  readonly #isWanted: Sql

  private constructor(
    private readonly tx: Transaction,
    readonly types: readonly ReadType[],
  ) {
    const cases = types.flatMap(({ groups, needsDetails }, index) => {
      const code =
        types.length > 1 ? sql`emitted_at * ${integer(types.length)} + ${integer(index)}` : sql`emitted_at`
      // The branches of a case must have one type.
      const text = types.some((each) => each.needsDetails) ? sql`cast(${code} as text)` : code
      const item = needsDetails ? sql`${text} || ',' || ${DETAILS}` : text
      return groups.map((group) => sql`when ${integer(group)} then ${item}`)
    })
    // An event of another type gives null, which is not joined. That costs less than a condition would.
    this.#item = sql`case retention_group ${sql.join(cases, sql` `)} end`
    // The plus keeps the planner from choosing the index by group, which is not in the order of subjects.
    this.#isWanted = sql`+retention_group in ${integers(types.flatMap(({ groups }) => groups))}`
  }

  /** Reads all that `aggregates` need, and the times of the events of the `storedNames`. */
  static async open(
    tx: Transaction,
    aggregates: readonly Aggregate[],
    storedNames: readonly string[] = [],
  ): Promise<EventReader> {
    const names = [...new Set([...storedNames, ...aggregates.flatMap(({ storedEvents }) => storedEvents)])]
    const detailed = new Set(aggregates.flatMap(detailedTypesOf))
    const sampled = await sampledAmong(tx, names)
    const stored = names.length > 0 ? await storedGroups(tx) : []
    const types = names.map((storedName) => ({
      storedName,
      groups: stored.filter(({ type }) => type === storedName).map(({ id }) => id),
      needsDetails: detailed.has(storedName) || sampled.includes(storedName),
      isSampled: sampled.includes(storedName),
    }))
    return new EventReader(
      tx,
      types.filter(({ groups }) => groups.length > 0),
    )
  }

  /** Reads all that `aggregates` need, and the times of all other events. */
  static async openAll(tx: Transaction, aggregates: readonly Aggregate[]): Promise<EventReader> {
    return EventReader.open(
      tx,
      aggregates,
      (await storedGroups(tx)).map(({ type }) => type),
    )
  }

  /** Reads the events of one type, with their fields. */
  static async openWhole(tx: Transaction, storedName: string): Promise<EventReader> {
    const { types } = await EventReader.open(tx, [], [storedName])
    return new EventReader(
      tx,
      types.map((type) => ({ ...type, needsDetails: true })),
    )
  }

  /** Reads those of some types that have ever been sampled, which is mostly none. */
  static async openSampled(tx: Transaction, storedNames: readonly string[]): Promise<EventReader> {
    return EventReader.open(tx, [], await sampledAmong(tx, storedNames))
  }

  /** Reads the events of a page's people after one time and up to another. Other people's may be there too. */
  ofPage(people: readonly { key: number }[], after = -Infinity, until = Infinity): Promise<Histories> {
    const conditions = [spanning(people)]
    if (after > -Infinity) conditions.push(sql`emitted_at > ${integer(after)}`)
    if (until < Infinity) conditions.push(sql`emitted_at <= ${integer(until)}`)
    return this.#read(
      people,
      sql`select subject, ${joined(this.tx, this.#item, IN_ORDER)} as items from events
        where ${sql.join(conditions, sql` and `)} group by subject`,
    )
  }

  /** Reads the events in some time ranges. Each appears once even if ranges overlap. */
  inSpans(spans: readonly SubjectTimeRange[]): Promise<Histories> {
    const { table, ordinal, at } = givenRows(this.tx, disjoint(spans))
    const items = this.#itemsOf(at(0), at(1), at(2))
    const query = sql`select ${at(0)} as subject, ${items} as items, ${ordinal} as ordinal from ${table}`
    return this.#read(spans, query, sql`ordinal`)
  }

  /** Reads each person's events around a time of their own. `times` is a query for their `subject` and that `time`. */
  around(people: readonly unknown[], times: Sql, reachMs: number): Promise<Histories> {
    const reach = integer(reachMs)
    const items = this.#itemsOf(sql`given.subject`, sql`given.time - ${reach}`, sql`given.time + ${reach}`)
    return this.#read(people, sql`select given.subject, ${items} as items from (${times}) as given`)
  }

  #itemsOf(subject: Sql, after: Sql, until: Sql): Sql {
    return sql`(select ${joined(this.tx, this.#item, IN_ORDER)} from events
      where subject = ${subject} and emitted_at > ${after} and emitted_at <= ${until})`
  }

  /** Reads only the first event of each of a page's people. */
  firstOf(people: readonly { key: number }[]): Promise<Histories> {
    const first = sql`select ${this.#item} from events where subject = subjects.key and ${this.#isWanted}
      order by ${IN_ORDER} limit 1`
    const keys = sql`key between ${integer(people[0]?.key ?? 1)} and ${integer(people.at(-1)?.key ?? 0)}`
    return this.#read(people, sql`select key as subject, (${first}) as items from subjects where ${keys}`)
  }

  /** Returns the time of the oldest event, or `Infinity` if there is none. */
  async earliest(): Promise<number> {
    let earliest = Infinity
    for (const group of this.types.flatMap(({ groups }) => groups)) {
      const query = sql`select min(emitted_at) from events where retention_group = ${integer(group)}`
      earliest = Math.min(earliest, (await selectValue<number>(this.tx, query)) ?? Infinity)
    }
    return earliest
  }

  async #read(asked: readonly unknown[], query: Sql, order?: Sql): Promise<Histories> {
    const { tx, types } = this
    if (asked.length === 0 || types.length === 0) return new Histories(types, [])
    const list = await selectList<number | Items>(
      tx,
      sql`select ${joined(tx, sql`subject || ',[' || items || ']'`, order)} from (${query}) as found`,
    )
    return new Histories(types, list)
  }
}
