import { sql } from 'kysely'
import type { Bundle } from '../../../contracts/bundle.ts'
import type { Purpose } from '../../../contracts/privacy/purposes.ts'
import { isRevoked } from '../../events/features/backlog.ts'
import { refuses } from '../../events/features/deletions.ts'
import type { EventRow, PastEvent } from '../../events/features/events.ts'
import { backlogsOf } from '../../events/features/people-pages.ts'
import { permissionsUnder } from '../../events/features/permissions.ts'
import { allRemainders, type Remainder } from '../../events/features/remainders.ts'
import { RunningFeatures } from '../../events/features/running.ts'
import { SamplingGaps } from '../../events/features/sampling-gaps.ts'
import { Consent, TIMELESS } from '../../people/subjects/consent.ts'
import { type ConsentChangeRow, consentHistories, type Subject } from '../../people/subjects/subjects.ts'
import type { Transaction } from '../../storage/db/database.ts'
import { integer, integers, selectRows, selectValue } from '../../storage/db/json-rows.ts'
import type { DecisionTrigger } from '../engine/plan.ts'

const EVENTS_AT_ONCE = 20_000

/** What a replay needs of an event. One person may have very many, so it is no more than that. */
interface ReplayedEvent extends PastEvent {
  id: string
  source: string
  arrival: number
  ingestedAt: number
  waitedMs: number | undefined
}

/** What central still holds about one subject. Each list is in the order of arrival. */
export interface SubjectHistory {
  subject: Subject
  events: ReplayedEvent[]
  changes: ConsentChangeRow[]
  /** What the subject's expired events add to the definitions that counted them. */
  remainder?: Remainder | undefined
}

/** Reads the subjects' events in no order, with a limited number of the database's rows in memory at a time. */
async function* eventsOf(tx: Transaction, keys: number[]): AsyncGenerator<[number, ReplayedEvent][]> {
  const own = sql`events where subject in ${integers(keys)}`
  const parts = Math.ceil(
    ((await selectValue<number>(tx, sql`select count(*) from ${own}`)) ?? 0) / EVENTS_AT_ONCE,
  )
  const names = new Map<string, string>()
  const shared = (name: string): string => names.get(name) ?? (names.set(name, name) && name)
  for (let part = 0; part < parts; part++) {
    const rows = await selectRows<EventRow>(
      tx,
      sql`select subject, event_id, source, event_type, purpose, emitted_at, ingested_at, arrival, fields, sample,
        waited_ms from ${own} and abs(arrival) % ${integer(parts)} = ${integer(part)}`,
    )
    yield rows.map((row) => [
      row.subject,
      {
        id: row.event_id,
        source: shared(row.source),
        type: shared(row.event_type),
        purpose: shared(row.purpose),
        emittedAt: row.emitted_at,
        ingestedAt: row.ingested_at,
        arrival: row.arrival,
        fields: JSON.parse(row.fields),
        sample: row.sample === null ? undefined : JSON.parse(row.sample),
        waitedMs: row.waited_ms ?? undefined,
      },
    ])
  }
}

/** The subjects must be in the order of their keys. */
export async function loadSubjectHistories(tx: Transaction, subjects: Subject[]): Promise<SubjectHistory[]> {
  if (subjects.length === 0) return []
  const remainders = await allRemainders(tx, subjects)
  const histories = new Map(
    subjects.map((subject): [number, SubjectHistory] => [
      subject.key,
      { subject, events: [], changes: [], remainder: remainders.get(subject.key) },
    ]),
  )
  const keys = [...histories.keys()]
  const backlogs = await backlogsOf(tx, subjects)
  for await (const some of eventsOf(tx, keys)) {
    for (const [key, event] of some) {
      const { subject, events } = histories.get(key) as SubjectHistory
      if (!isRevoked(backlogs.get(key), event) && !refuses(subject, event.purpose)) events.push(event)
    }
  }
  for (const { events } of histories.values()) events.sort((a, b) => a.arrival - b.arrival)
  for (const change of await consentHistories(tx, keys)) histories.get(change.subject)?.changes.push(change)
  return [...histories.values()]
}

export async function loadGaps(tx: Transaction, bundle: Bundle): Promise<SamplingGaps> {
  const gaps = new SamplingGaps()
  await gaps.load(tx, bundle.aggregates)
  return gaps
}

/** A trigger as the rules would have received it, and the time at which they would have run. */
export interface ReplayedTrigger {
  trigger: DecisionTrigger
  now: number
  /**
   * Whether the bundle would have rejected the event, because of its source or because consent was missing.
   */
  isRejected?: boolean
}

/**
 * Replays a subject's stored events under a bundle, with consent as it stood when each arrived. It ends with
 * one trigger for each schedule, as if that were due at `end`.
 */
export function* replayHistory(
  bundle: Bundle,
  { events, changes, subject, remainder }: SubjectHistory,
  gaps: SamplingGaps,
  end: number,
): Generator<ReplayedTrigger> {
  const permit = permissionsUnder(bundle)
  const running = new RunningFeatures(bundle, undefined)
  running.remainder = remainder
  const consent = new Consent(Consent.NONE)
  const waiting = changes.toReversed()
  const triggerOf = (
    event: DecisionTrigger['event'],
    eventId: string,
    now: number,
    given: Consent,
  ): ReplayedTrigger => {
    const permissions = permit(given)
    const features = running.read(permissions.allows, gaps)
    return {
      now,
      trigger: { event, eventId, ...features, consent: permissions.consent, purposes: [], revoked: [] },
    }
  }

  for (const event of events) {
    const now = event.ingestedAt
    while (waiting.length > 0 && (waiting.at(-1) as ConsentChangeRow).arrival <= event.arrival) {
      const { change, purpose, changed_at } = waiting.pop() as ConsentChangeRow
      consent[change](purpose, changed_at ?? TIMELESS)
    }
    running.add(event, permit(consent).allows)
    const type = bundle.eventsByEveryName.get(event.type)
    if (!type || !bundle.rules.byEvent.has(type.name)) continue
    const fields = type.readable(type.fromStored(event.fields))
    const replayed = triggerOf(
      { type: type.name, emitted_at: event.emittedAt, waited_ms: event.waitedMs, fields },
      event.id,
      now,
      consent,
    )
    const isConsented = consent.holds(bundle.purposes.get(type.purpose) as Purpose, event.emittedAt)
    yield { ...replayed, isRejected: !isConsented || !type.allowedSources.includes(event.source) }
  }

  running.backfill(permit(subject.consent).allows)
  running.advance(end)
  for (const type of bundle.schedules.keys())
    yield triggerOf({ type, emitted_at: end, fields: {} }, type, end, subject.consent)
}
