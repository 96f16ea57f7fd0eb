import type { Bundle } from '../../contracts/bundle.ts'
import { DAY } from '../../protocols/time.ts'

export const MIN_KEY_DAYS = 30

/** The window of each metric and dimension that counts an event type. One that has none counts it for ever. */
export function windowsOver(type: string, bundle: Bundle): number[] {
  const global = [...bundle.globalMetrics.values()].flatMap(({ aggregate }) => aggregate ?? [])
  const counting = [...bundle.aggregates, ...global].filter(({ events }) => events.includes(type))
  return counting.map(({ windowMs }) => windowMs ?? Infinity)
}

/** How long an event's key is kept. An older event could not be told from a duplicate. */
export function keyLifetime(type: string, retentionDays: number, current: Bundle): number {
  return Math.max(MIN_KEY_DAYS * DAY, retentionDays * DAY, ...windowsOver(type, current))
}
