import type { Bundle } from '../../../contracts/bundle.ts'
import { definitionsBehind } from '../../../contracts/models/inputs.ts'
import type { TrainingSpec } from '../../../contracts/models/model.ts'
import { DAY } from '../../../protocols/time.ts'
import { EventReader } from '../../events/features/event-reader.ts'
import type { Transaction } from '../../storage/db/database.ts'

// Works out how far back the stored events are still complete.

/**
 * Returns how far back an example may lie, and the event type that sets this limit. Before that, retention
 * has deleted events from a feature's window, or from the outcome, where their absence would look like churn.
 */
export function reachOf(
  bundle: Bundle,
  { inputs, targets, atEvent }: TrainingSpec,
): { reachMs: number; event?: string } {
  const needs = [
    ...definitionsBehind(
      inputs.map(({ name }) => name),
      bundle,
    )
      .flatMap(({ aggregate }) => aggregate ?? [])
      .flatMap(({ events: types, windowMs = 0 }) => types.map((event) => ({ event, windowMs }))),
    ...[...targets.flatMap(({ counts }) => counts.events), ...(atEvent ? [atEvent] : [])].map((event) => ({
      event,
      windowMs: 0,
    })),
  ]
  const limits = needs.map(({ event, windowMs }) => {
    const keptMs = (bundle.events.get(event)?.retentionDays ?? 0) * DAY
    return { event, reachMs: keptMs - windowMs }
  })
  return limits.reduce<ReturnType<typeof reachOf>>(
    (least, each) => (each.reachMs < least.reachMs ? each : least),
    { reachMs: Infinity },
  )
}

/**
 * Returns the time since which every outcome's event has been seen. Before that, it may not have been
 * collected at all.
 */
export async function collectedSince(tx: Transaction, { targets }: TrainingSpec): Promise<number> {
  const firsts: number[] = []
  for (const { counts } of targets) firsts.push(await (await EventReader.open(tx, [counts])).earliest())
  return Math.max(...firsts)
}
