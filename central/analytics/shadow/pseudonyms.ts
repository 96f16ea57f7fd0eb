import { isDeepStrictEqual } from 'node:util'
import type { Bundle } from '../../../contracts/bundle.ts'
import { queryFieldOf } from '../../../contracts/privacy/searches.ts'
import { eventReadersOf } from '../../../contracts/semantic/event-readers.ts'
import type { Core } from '../../core.ts'
import { type EventRow, events, pastEventOf, replaceEvents } from '../../events/features/events.ts'
import { everyPage, sandboxOf } from '../../people/subjects/subjects.ts'
import type { Transaction } from '../../storage/db/database.ts'
import type { ShadowRun } from './runs.ts'
import { runs } from './tables.ts'

type Sources = Pick<Core, 'database' | 'config' | 'peer' | 'channels' | 'bundleInForce'>

/** A run that has this counter has had its week's pseudonyms erased. */
const COUNTER = 'pseudonyms_erased'

function observedWeeks(tx: Transaction): Promise<ShadowRun[]> {
  const all = tx.on(runs).selectFrom('pattern_mining_runs').selectAll()
  return all.where('job_type', '=', 'decision_pattern_mining').where('status', '=', 'completed').execute()
}

/**
 * Returns a function that replaces an event's query pseudonym with null. The null tells ingest that a copy of
 * the event cannot be compared with it.
 */
function eraserFor(bundle: Bundle, field: string): (row: EventRow) => EventRow | undefined {
  const aggregates = eventReadersOf(bundle).map(({ aggregate }) => aggregate)
  return (row) => {
    const event = pastEventOf(row)
    if ((event.fields[field] ?? null) === null) return undefined
    const fields = { ...event.fields, [field]: null }
    // An older bundle may have a metric over the pseudonym, which needs it to subtract the event again.
    const isNeeded = aggregates.some(
      ({ observe }) => !isDeepStrictEqual(observe(event), observe({ ...event, fields })),
    )
    return isNeeded ? undefined : { ...row, fields: JSON.stringify(fields) }
  }
}

/**
 * Once a week has been observed, nothing needs to know who made which query. If any completed run has not
 * been followed by an erasure, this erases the pseudonyms from the events of all observed weeks, including
 * events that came late.
 */
export async function erasePseudonyms(core: Sources, signal: AbortSignal): Promise<void> {
  const { database, peer, channels } = core
  const config = core.config.shadow
  const weeks = await database.transaction(observedWeeks)
  const erased = new Map(
    weeks.filter((run) => !(COUNTER in JSON.parse(run.counters ?? '{}'))).map((run) => [run, 0]),
  )
  if (erased.size === 0) return
  const bundle = await core.bundleInForce()
  const type = bundle.eventsByEveryName.get(config.search_event)
  const field = type && queryFieldOf(type, config)
  if (!type || !field) return

  const erase = eraserFor(bundle, field.storedName)
  for (const sandbox of new Set(peer.channels.map((channel) => sandboxOf(channel, channels)))) {
    await everyPage(database, sandbox, async (tx, page) => {
      signal.throwIfAborted()
      const tuples = page.map(({ key }) => [key, type.storedName])
      const changed: EventRow[] = []
      for (const row of await tx.find(events, ['subject', 'event_type'], tuples)) {
        const time = row.emitted_at
        const run = weeks.find(({ period_start, period_end }) => period_start <= time && time < period_end)
        const without = run && erase(row)
        if (!without) continue
        changed.push(without)
        if (erased.has(run)) erased.set(run, (erased.get(run) as number) + 1)
      }
      await replaceEvents(tx, changed)
    })
  }
  const done = Array.from(erased, ([run, count]) => ({
    ...run,
    counters: JSON.stringify({ ...JSON.parse(run.counters ?? '{}'), [COUNTER]: count }),
  }))
  await database.transaction((tx) => tx.insert(runs, done, 'replace'))
  // The purge fails while a backup is reading the files. The next erasure, or the next week, then does it.
  await database.purge().catch(() => {})
}
