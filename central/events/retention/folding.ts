import { exposures } from '../../decisions/experiments/assignments/tables.ts'
import { REAL, type Subject } from '../../people/subjects/subjects.ts'
import type { Transaction } from '../../storage/db/database.ts'
import { expiredDay, expiredDays } from '../features/coverage.ts'
import { type NewEventRow, type PastEvent, pastEventOf } from '../features/events.ts'
import { addToRemainders, contributionsTo, type RemainderAddition } from '../features/remainders.ts'
import type { RunningFeatures } from '../features/running.ts'
import { isAllowed, type RetainedDefinition, type RetentionPolicy } from './policy.ts'

/** The definitions that one subject consents to, by their `meaning`. */
export type AllowedDefinitions = Map<string, RetainedDefinition[]>

/**
 * Returns each subject's allowed definitions. An experiment's outcomes are among them for as long as the
 * subject's exposure to it is kept.
 */
export async function allowedDefinitions(
  tx: Transaction,
  subjects: readonly Subject[],
  { definitions, outcomes }: RetentionPolicy,
): Promise<Map<number, AllowedDefinitions>> {
  const shared = [...definitions.values()].flat()
  const own = new Map(subjects.map(({ key }) => [key, [...shared]]))
  const runs = subjects.flatMap(({ key }) => Array.from(outcomes.keys(), (run) => [run, key]))
  for (const { run, subject, exposed_at } of await tx.find(exposures, ['run', 'subject'], runs)) {
    for (const { span, ...total } of outcomes.get(run) ?? [])
      own.get(subject)?.push({ ...total, span: [exposed_at + span[0], exposed_at + span[1]] })
  }
  return new Map(
    subjects.map(({ key, consent }) => {
      const allowed: AllowedDefinitions = new Map()
      for (const each of own.get(key) ?? []) {
        const { meaning } = each.aggregate
        if (isAllowed(each, consent)) allowed.set(meaning, [...(allowed.get(meaning) ?? []), each])
      }
      return [key, allowed]
    }),
  )
}

export const purposesOf = (alike: readonly RetainedDefinition[] = []): (readonly string[])[] => [
  ...new Map(alike.map(({ aggregate: { purposes } }) => [purposes.join(), purposes])).values(),
]

/** The time up to which no window among the definitions needs an event any more. */
export const neededAfter = (alike: readonly RetainedDefinition[] | undefined, now: number): number =>
  now - Math.max(...(alike ?? []).map(({ aggregate }) => aggregate.windowMs ?? Infinity))

/** A locked subject's events that are being deleted. The subject's features must be prepared to move to `horizon`. */
export interface ExpiringEvents {
  subject: Subject
  running: RunningFeatures
  rows: NewEventRow[]
  horizon: number
}

/**
 * Adds to the remainders what the definitions still need of expired events. A window needs nothing, unless it
 * is longer than the retention, which a bundle of release 0.2.0 allows. The caller deletes the events and
 * saves the features.
 */
export async function foldEvents(
  tx: Transaction,
  expiring: readonly ExpiringEvents[],
  policy: RetentionPolicy,
  now: number,
): Promise<void> {
  const allowed = await allowedDefinitions(
    tx,
    expiring.map(({ subject }) => subject),
    policy,
  )
  const additions: RemainderAddition[] = []
  const newest = new Map<string, number>()
  for (const { subject, running, rows, horizon } of expiring) {
    const index = running.release(horizon)
    const own = allowed.get(subject.key) as AllowedDefinitions
    const history: PastEvent[] = rows.map(pastEventOf)
    running.takeBack({ history }, (meaning) => neededAfter(own.get(meaning), now))
    for (const { type, emittedAt } of history)
      newest.set(type, Math.max(emittedAt, newest.get(type) ?? -Infinity))
    for (const [meaning, alike] of own) {
      const { aggregate, span } = alike[0] as RetainedDefinition
      const contributions = contributionsTo(aggregate, { history }, ...(span ?? [neededAfter(alike, now)]))
      if (contributions.length === 0) continue
      additions.push({ subject: subject.key, aggregate, contributions })
      const read = history.filter(({ type }) => aggregate.storedEvents.includes(type))
      index.add(meaning, [...new Set(read.map(({ purpose }) => purpose))], purposesOf(alike))
    }
  }
  await addToRemainders(tx, additions)
  if (policy.sandbox !== REAL) return
  const definitions = [...policy.definitions.values()].flat().map(({ aggregate }) => aggregate)
  const days = Array.from(newest, ([type, time]) => {
    const reading = definitions.filter(({ storedEvents }) => storedEvents.includes(type))
    return expiredDay(
      type,
      time,
      reading.map(({ meaning }) => meaning),
      now,
    )
  })
  await tx.insert(expiredDays, days, 'keep')
}
