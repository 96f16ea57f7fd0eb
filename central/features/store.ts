import type { Metric } from '../../contracts/semantic.ts'
import type { Transaction } from '../db/database.ts'
import { createTables, type Schema } from '../db/schema.ts'
import { table } from '../db/table.ts'
import { events, eventsIn, type Span } from './events.ts'
import { RunningFeatures } from './running.ts'

const features = table('features', { subject: 'integer', state: 'text' }, ['subject'])

export const featuresSchema: Schema = { name: 'features', migrations: [createTables(events, features)] }

/** What is about to happen to a subject, which decides how much of its history must be at hand. */
export interface Outlook {
  subject: number
  /** The time of its newest coming event. */
  until: number
  mayRevoke: boolean
  mayWant(metric: Metric): boolean
}

export async function loadFeatures(
  tx: Transaction,
  metrics: readonly Metric[],
  outlooks: Outlook[],
): Promise<Map<number, RunningFeatures>> {
  const rows = await tx.find(
    features,
    ['subject'],
    outlooks.map(({ subject }) => [subject]),
  )
  const stored = new Map(rows.map(({ subject, state }) => [subject, state]))

  const loaded = new Map<number, RunningFeatures>()
  const spans: Span[] = []
  for (const { subject, until, mayRevoke, mayWant } of outlooks) {
    const running = new RunningFeatures(metrics, stored.get(subject))
    loaded.set(subject, running)
    if (running.hasEvents && (mayRevoke || running.lacks(mayWant))) {
      spans.push([subject, Number.MIN_SAFE_INTEGER, Number.MAX_SAFE_INTEGER])
    } else {
      for (const span of running.expiring(until)) spans.push([subject, ...span])
    }
  }
  for (const [subject, history] of await eventsIn(tx, spans)) {
    ;(loaded.get(subject) as RunningFeatures).history = history
  }
  return loaded
}

export function saveFeatures(tx: Transaction, changed: ReadonlyMap<number, RunningFeatures>): Promise<void> {
  const rows = Array.from(changed, ([subject, running]) => ({ subject, state: running.serialise() }))
  return tx.insert(features, rows, 'replace')
}
