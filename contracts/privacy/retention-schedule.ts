import { DAY } from '../../protocols/time.ts'
import type { Bundle } from '../bundle.ts'
import type { Aggregate } from '../semantic/definitions.ts'
import { eventReadersOf } from '../semantic/event-readers.ts'
import { daysOnDevice, reportedMetrics } from '../semantic/on-device.ts'
import type { EventType } from '../telemetry/read.ts'
import { fieldsKeptInDecisions } from './decision-inputs.ts'
import { bodyLifetime, DECISION_LIFETIME, EXPOSURE_LIFETIME } from './lifetimes.ts'

/** One kind of data that Pulse keeps about a person under a bundle. An erasure deletes all but the audit bodies. */
export interface RetentionEntry {
  kind:
    | 'event'
    | 'inputs'
    | 'decision'
    | 'audit'
    | 'dimension'
    | 'metric'
    | 'model'
    | 'experiment'
    | 'cohort'
    | 'profile'
    | 'person'
  name: string
  holds: string
  /** How many days the data is kept, or null if it is not deleted after a fixed time. */
  days: number | null
  /** How long the data is kept, in words. */
  kept: string
}

const forDays = (days: number): Pick<RetentionEntry, 'days' | 'kept'> => ({
  days,
  kept: `${days} ${days === 1 ? 'day' : 'days'}`,
})
const until = (end: string): Pick<RetentionEntry, 'days' | 'kept'> => ({ days: null, kept: `until ${end}` })

/**
 * Describes what is still kept of a metric, a dimension or a model's baseline after its events are deleted, if
 * anything.
 */
function remainderOf(
  { spec, windowMs, events, purposes }: Aggregate,
  bundle: Bundle,
): Omit<RetentionEntry, 'kind' | 'name'> | undefined {
  if (windowMs === undefined)
    return { holds: spec.remainder.description, ...until(`${purposes.join(' or ')} is revoked`) }
  const isKept = (name: string): boolean =>
    windowMs <= (bundle.events.get(name) as EventType).retentionDays * DAY
  if (events.every(isKept)) return undefined
  return {
    holds: 'the time and the value of each event in its window',
    ...forDays(Math.ceil(windowMs / DAY)),
  }
}

/** Lists how long each kind of data is kept, for `contract check` and the console. */
export function retentionScheduleOf(bundle: Bundle): RetentionEntry[] {
  const schedule: RetentionEntry[] = []
  const decisions = forDays(DECISION_LIFETIME / DAY)
  for (const { name, retentionDays } of bundle.events.values())
    schedule.push({ kind: 'event', name, holds: 'the whole event', ...forDays(retentionDays) })
  for (const name of bundle.events.keys()) {
    const fields = fieldsKeptInDecisions(bundle, name)
    if (fields.length > 0)
      schedule.push({
        kind: 'inputs',
        name,
        holds: `${fields.join(', ')}, in a decision that it triggers`,
        ...decisions,
      })
  }
  if (bundle.actions.size > 0) {
    const holds = "its action, its event's type and time, and the values that rules read"
    schedule.push({ kind: 'decision', name: 'each', holds, ...decisions })
  }
  for (const name of new Set(Array.from(bundle.actions.values(), ({ auditClass }) => auditClass))) {
    const holds = 'the pseudonym, the rule and the type of action'
    schedule.push({ kind: 'audit', name, holds, ...forDays(bodyLifetime(name) / DAY) })
  }
  for (const { kind, name, aggregate } of eventReadersOf(bundle)) {
    const remainder = kind === 'experiment' ? undefined : remainderOf(aggregate, bundle)
    if (remainder) schedule.push({ kind, name, ...remainder })
  }
  for (const { key: name, onDevice } of reportedMetrics(bundle.metrics)) {
    schedule.push(
      {
        kind: 'metric',
        name,
        holds: 'its events, on the device',
        ...forDays(daysOnDevice(onDevice.periodMs)),
      },
      { kind: 'metric', name, holds: 'the latest noisy report', ...until(`${onDevice.purpose} is revoked`) },
    )
  }
  for (const name of bundle.experiments.keys()) {
    const holds = "an exposed person's variant and outcomes"
    schedule.push({
      kind: 'experiment',
      name,
      holds,
      ...until(`${EXPOSURE_LIFETIME / DAY} days after it ends`),
    })
  }
  for (const { name, sync } of bundle.cohorts.values()) {
    const holds = 'that they are a member, which a webhook is told too'
    if (sync)
      schedule.push({ kind: 'cohort', name, holds, ...until(`they leave it, or revoke ${sync.purpose}`) })
  }
  for (const { name, purpose } of bundle.profile.values())
    schedule.push({ kind: 'profile', name, holds: 'the value, encrypted', ...until(`${purpose} is revoked`) })
  const holds =
    "their identity, addresses, devices and consent's history, what limits count of their actions, " +
    "and hashes of idempotency keys and of deleted events' ids"
  return [...schedule, { kind: 'person', name: 'each', holds, ...until('they are erased') }]
}
