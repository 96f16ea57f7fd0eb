import type { Bundle } from '../../../contracts/bundle.ts'
import type { DecisionTrigger } from '../../decisions/engine/plan.ts'
import { lockByKeys, type Subject } from '../../people/subjects/subjects.ts'
import { PAGE_ROWS, type Transaction } from '../../storage/db/database.ts'
import { type Backlog, backlogs, restart } from '../features/backlog.ts'
import { type EventRow, events, pastEventOf } from '../features/events.ts'
import { longAmong } from '../features/long-history.ts'
import { type Permissions, permissionsUnder } from '../features/permissions.ts'
import type { LoadHint, RunningFeatures } from '../features/running.ts'
import { SamplingGaps } from '../features/sampling-gaps.ts'
import { loadNeeded, readFeatures, saveFeatures, spansNeeded } from '../features/store.ts'

/** The part of one subject's backlog that a transaction works off. */
interface Step {
  subject: Subject
  running: RunningFeatures
  backlog: Backlog
  allows: Permissions['allows']
  /** The waiting events, in the order of their arrival. They are all that are left of those before `until`. */
  rows: EventRow[]
  until: number
}

function hintOf({ rows, allows }: Step): LoadHint {
  const times = rows.map(({ emitted_at }) => emitted_at)
  const [from, until] = [Math.min(...times), Math.max(...times)]
  return { from, until, mayRevoke: false, mayGrant: false, allows, events: rows.map(pastEventOf) }
}

async function loadWaiting(tx: Transaction, steps: Map<number, Step>): Promise<void> {
  const ranges = Array.from(steps, ([key, { backlog, until }]) => [
    key,
    backlog.earliest - 1,
    backlog.from - 1,
    until,
  ])
  const rows = await tx.find(
    events,
    ['subject', ['emitted_at', '>'], ['arrival', '>'], ['arrival', '<']],
    ranges,
  )
  for (const row of rows.sort((a, b) => a.arrival - b.arrival)) steps.get(row.subject)?.rows.push(row)
}

/**
 * Loads the events that will leave the windows. If they are too many, a step takes only its first event, and if
 * that one alone moves the windows so far, they are built anew where it puts them.
 */
async function loadLeaving(tx: Transaction, steps: Map<number, Step>): Promise<void> {
  const loaded = new Map(Array.from(steps, ([key, { running }]) => [key, running]))
  const before = (key: number): number => (steps.get(key) as Step).backlog.from
  const hints = (): Map<number, LoadHint> =>
    new Map([...steps].flatMap(([key, step]) => (step.rows.length > 0 ? [[key, hintOf(step)]] : [])))
  const tooLong = async (): Promise<Step[]> =>
    Array.from(await longAmong(tx, spansNeeded(loaded, hints()), before), (key) => steps.get(key) as Step)

  const shortened = await tooLong()
  for (const step of shortened) step.until = step.rows.splice(1)[0]?.arrival ?? step.until
  for (const step of shortened.length > 0 ? await tooLong() : []) {
    step.running.skipTo((step.rows.pop() as EventRow).emitted_at)
    step.until = step.backlog.from
    restart(step.backlog)
  }
  await loadNeeded(tx, loaded, hints(), spansNeeded(loaded, hints()), before)
}

/**
 * Counts the next waiting events of subjects whose totals have been built, and ends the backlog of each who has no
 * more. Each trigger is the one that ingest would have made, except that consent which has since been revoked is
 * missing from it.
 */
export async function catchUp(
  tx: Transaction,
  bundle: Bundle,
  keys: number[],
  isUnderBundle: (backlog: Backlog) => boolean,
  now: number,
): Promise<Map<Subject, DecisionTrigger[]>> {
  const subjects = await lockByKeys(tx, keys)
  const loaded = await readFeatures(
    tx,
    bundle,
    keys.filter((key) => subjects.has(key)),
  )
  const permit = permissionsUnder(bundle)
  const share = Math.ceil(PAGE_ROWS / keys.length)
  const steps = new Map<number, Step>()
  for (const [key, running] of loaded) {
    const { backlog, arrivals } = running
    if (backlog?.stage !== 'built' || backlog.revoked.length > 0 || !isUnderBundle(backlog)) {
      loaded.delete(key)
      continue
    }
    running.takeBacklog()
    const subject = subjects.get(key) as Subject
    const { allows } = permit(subject.consent)
    const until = Math.min(backlog.from + share, backlog.bundles[1]?.[0] ?? arrivals)
    if (running.lacking(allows).length === 0)
      steps.set(key, { subject, running, backlog, allows, rows: [], until })
    else {
      restart(backlog)
      running.backlog = backlog
    }
  }
  await loadWaiting(tx, steps)
  await loadLeaving(tx, steps)
  const gaps = new SamplingGaps()
  await gaps.load(tx, bundle.aggregates)

  const triggers = new Map<Subject, DecisionTrigger[]>()
  const ended: [number][] = []
  for (const { subject, running, backlog, allows, rows, until } of steps.values()) {
    const { arrivals } = running
    const own = rows.flatMap((row): DecisionTrigger[] => {
      const event = pastEventOf(row)
      running.add(event, allows)
      const type = bundle.eventsByEveryName.get(event.type)
      const isDecided = backlog.decided.some(([from, before]) => row.arrival >= from && row.arrival < before)
      if (isDecided || !type || !bundle.rules.byEvent.has(type.name)) return []
      const isLater = (purpose: string): boolean =>
        backlog.granted.some(([name, from]) => name === purpose && from > row.arrival)
      const then = permit({ holds: (purpose) => subject.consent.holds(purpose) && !isLater(purpose.name) })
      // A merge may have left the event without consent.
      if (then.consent[row.purpose] === false) return []
      const waited_ms = (row.waited_ms ?? 0) + Math.max(0, now - row.ingested_at) || undefined
      const fields = type.readable(type.fromStored(event.fields))
      return [
        {
          event: { type: type.name, emitted_at: row.emitted_at, waited_ms, fields },
          eventId: row.event_id,
          ...running.read(then.allows, gaps),
          consent: then.consent,
          purposes: [row.purpose],
          revoked: [],
        },
      ]
    })
    if (own.length > 0) triggers.set(subject, own)
    running.arrivals = arrivals
    if (backlog.bundles[1]?.[0] === until) backlog.bundles.shift()
    if (until < arrivals) running.backlog = { ...backlog, from: until }
    else ended.push([subject.key])
  }
  await saveFeatures(tx, loaded)
  await tx.remove(backlogs, ['subject'], ended)
  return triggers
}
