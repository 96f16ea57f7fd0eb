import { accumulatorOf } from '../../../contracts/semantic/accumulators.ts'
import type { Aggregate } from '../../../contracts/semantic/definitions.ts'
import type { KnownValue } from '../../../policy/types.ts'
import type { Transaction } from '../../storage/db/database.ts'
import { type Row, table } from '../../storage/db/table.ts'
import type { EventSample, PastEvent } from './events.ts'

/**
 * What a subject's expired events add to each definition, which is named by its `meaning`. A definition has one
 * row for each `part`: for each sample rate, and for each digest of a `distinct()`. The columns are named as in
 * `events`, with the value under `v` in `fields`, so that the generated SQL views read both tables alike.
 *
 * `emitted_at` and `arrival` are null unless the definition needs them. A dimension does, to tell which event is
 * the later. So does a window that is longer than its events' retention, which has a row for each event in it.
 */
export const remainders = table(
  'remainders',
  {
    subject: 'integer',
    definition: 'text',
    part: 'text',
    count: 'integer',
    fields: 'text',
    emitted_at: 'integer?',
    arrival: 'integer?',
    sample: 'text?',
  },
  ['subject', 'definition', 'part'],
  { columns: ['definition', 'emitted_at'] },
)
type RemainderRow = Row<typeof remainders>

/** What one event adds to an aggregate, or what several events add once they have been folded into one row. */
export interface Contribution {
  value: KnownValue
  count: number
  time: number
  arrival: number
  sample: EventSample | undefined
}

/** One subject's rows, by their definitions. */
export type Remainder = Map<string, RemainderRow[]>

/** A subject's stored events, sorted by time and then by arrival, and the remainder of those that have expired. */
export interface RecordedEvents {
  history: readonly PastEvent[]
  remainder?: Remainder | undefined
}

export const inOrder = (a: Contribution, b: Contribution): number => a.time - b.time || a.arrival - b.arrival

function contributionIn(aggregate: Aggregate, row: RemainderRow): Contribution {
  const { v = 1 } = JSON.parse(row.fields)
  return {
    value: aggregate.spec.remainder.restore?.(v) ?? v,
    count: row.count,
    time: row.emitted_at ?? 0,
    arrival: row.arrival ?? 0,
    sample: row.sample === null ? undefined : JSON.parse(row.sample),
  }
}

/**
 * Lists what the events after `after` and up to `until` add to an aggregate. If the aggregate has no window, its whole
 * remainder counts too.
 */
export function contributionsTo(
  aggregate: Aggregate,
  { history, remainder }: RecordedEvents,
  after = -Infinity,
  until = Infinity,
): Contribution[] {
  const rows = remainder?.get(aggregate.meaning)
  const all = (rows ?? [])
    .map((row) => contributionIn(aggregate, row))
    .filter(({ time }) => aggregate.windowMs === undefined || (time > after && time <= until))
  for (const event of history) {
    const { emittedAt: time, arrival = 0, sample } = event
    const value = time > after && time <= until ? aggregate.observe(event) : undefined
    if (value !== undefined) all.push({ value, count: 1, time, arrival, sample })
  }
  return rows ? all.sort(inOrder) : all
}

export function accumulated(aggregate: Aggregate, contributions: readonly Contribution[]) {
  const state = accumulatorOf(aggregate)
  for (const { value, time, count } of contributions) state.add(value, time, count)
  return state
}

function bySubject(rows: RemainderRow[]): Map<number, Remainder> {
  const found = new Map<number, Remainder>()
  for (const row of rows) {
    const remainder: Remainder = found.get(row.subject) ?? new Map()
    const own = remainder.get(row.definition) ?? []
    own.push(row)
    found.set(row.subject, remainder.set(row.definition, own))
  }
  return found
}

/** Takes pairs of a subject's key and a definition, and gives a remainder for each subject that has one. */
export async function loadRemainders(
  tx: Transaction,
  wanted: [subject: number, definition: string][],
): Promise<Map<number, Remainder>> {
  const once = new Map(wanted.map((pair) => [pair.join(), pair]))
  return bySubject(await tx.find(remainders, ['subject', 'definition'], [...once.values()]))
}

export async function allRemainders(
  tx: Transaction,
  subjects: readonly { key: number }[],
): Promise<Map<number, Remainder>> {
  return bySubject(
    await tx.find(
      remainders,
      ['subject'],
      subjects.map(({ key }) => [key]),
    ),
  )
}

/** The remainders of some subjects for some aggregates. */
export function remaindersFor(
  tx: Transaction,
  subjects: readonly { key: number }[],
  aggregates: readonly Aggregate[],
): Promise<Map<number, Remainder>> {
  return loadRemainders(
    tx,
    subjects.flatMap(({ key }) => aggregates.map(({ meaning }): [number, string] => [key, meaning])),
  )
}

function partOf(aggregate: Aggregate, { value, arrival, sample }: Contribution): string {
  if (aggregate.windowMs !== undefined) return `${arrival}`
  const stratum = sample ? `${sample.rate} ${sample.strategy}` : ''
  return aggregate.spec.input === 'digest' ? `${value} ${stratum}` : stratum
}

/** Folds all the contributions to a part into one row, which holds nothing that its definition does not read. */
function condensed(
  aggregate: Aggregate,
  contributions: Contribution[],
): Omit<RemainderRow, 'subject' | 'definition' | 'part'> {
  const { keeps, remainder } = aggregate.spec
  const decisive = contributions.sort(inOrder).at(keeps === 'oldest' ? 0 : -1) as Contribution
  const values = contributions.map(({ value }) => value)
  return {
    count: remainder.keepsCount ? contributions.reduce((sum, { count }) => sum + count, 0) : 1,
    fields: JSON.stringify({ v: remainder.fold(values, aggregate) }),
    emitted_at: keeps || aggregate.windowMs !== undefined ? decisive.time : null,
    arrival: keeps ? decisive.arrival : null,
    sample: decisive.sample ? JSON.stringify(decisive.sample) : null,
  }
}

export interface RemainderAddition {
  subject: number
  aggregate: Aggregate
  contributions: Contribution[]
}

/** Adds contributions to the remainders. The caller must hold the subjects' locks. */
export async function addToRemainders(
  tx: Transaction,
  additions: readonly RemainderAddition[],
): Promise<void> {
  const parts = new Map<string, RemainderAddition & { part: string }>()
  for (const { subject, aggregate, contributions } of additions) {
    for (const contribution of contributions) {
      const part = partOf(aggregate, contribution)
      const key = [subject, aggregate.meaning, part].join()
      const entry = parts.get(key) ?? { subject, aggregate, part, contributions: [] }
      entry.contributions.push(contribution)
      parts.set(key, entry)
    }
  }
  const keys = Array.from(parts.values(), ({ subject, aggregate, part }) => [
    subject,
    aggregate.meaning,
    part,
  ])
  for (const row of await tx.find(remainders, ['subject', 'definition', 'part'], keys)) {
    const entry = parts.get([row.subject, row.definition, row.part].join()) as RemainderAddition
    entry.contributions.push(contributionIn(entry.aggregate, row))
  }
  const rows = Array.from(parts.values(), ({ subject, aggregate, part, contributions }) => {
    return { subject, definition: aggregate.meaning, part, ...condensed(aggregate, contributions) }
  })
  await tx.insert(remainders, rows, 'replace')
}
