import type { Metric } from '../../contracts/semantic.ts'
import type { Json } from '../../protocols/canonical.ts'
import type { PastEvent } from './events.ts'

/** `first` and `last` are the times of the subject's oldest and newest events. Totals are by fingerprint. */
type Stored = [first: number, last: number, totals: Record<string, string>]

const NO_EVENTS: Stored = [Number.MAX_SAFE_INTEGER, Number.MIN_SAFE_INTEGER, {}]

/** The index of the first event later than `time`, in a list sorted by time. */
function firstAfter(events: PastEvent[], time: number): number {
  let [low, high] = [0, events.length]
  while (low < high) {
    const middle = (low + high) >>> 1
    if ((events[middle] as PastEvent).emittedAt > time) high = middle
    else low = middle + 1
  }
  return low
}

/**
 * One subject's metrics, kept as exact running totals. A window ends at the subject's newest event, and
 * what leaves it is subtracted, so an event costs the same however long the history is.
 */
export class RunningFeatures {
  /** Sorted by time. The caller loads what `expiring` names, or everything if `lacks` or a revocation asks. */
  history: PastEvent[] = []
  #first: number
  #last: number
  /** In the order of `metrics`. A missing total is rebuilt from the history when it is next needed. */
  readonly #totals: (bigint | undefined)[]

  constructor(
    private readonly metrics: readonly Metric[],
    stored: string | undefined,
  ) {
    const [first, last, totals] = stored ? (JSON.parse(stored) as Stored) : NO_EVENTS
    this.#first = first
    this.#last = last
    this.#totals = metrics.map(({ fingerprint }) => {
      const total = totals[fingerprint]
      return total === undefined ? undefined : BigInt(total)
    })
  }

  serialise(): string {
    const totals: Record<string, string> = {}
    this.metrics.forEach(({ fingerprint }, index) => {
      const total = this.#totals[index]
      if (total !== undefined) totals[fingerprint] = total.toString()
    })
    return JSON.stringify([this.#first, this.#last, totals] satisfies Stored)
  }

  get hasEvents(): boolean {
    return this.#first <= this.#last
  }

  /** Whether a wanted metric has no total yet: it is new, changed, or consent to it is. */
  lacks(isWanted: (metric: Metric) => boolean): boolean {
    return this.metrics.some((metric, index) => this.#totals[index] === undefined && isWanted(metric))
  }

  /** The times, `after` excluded, of the stored events that leave a window when events reach `time`. */
  expiring(time: number): [after: number, until: number][] {
    const spans: [number, number][] = []
    if (time <= this.#last || !this.hasEvents) return spans
    for (const { windowMs = Infinity } of this.metrics) {
      const until = time - windowMs
      if (this.#first <= until && !spans.some((span) => span[1] === until))
        spans.push([this.#last - windowMs, until])
    }
    return spans
  }

  /** Counts an event, and returns the features as of it. Those without consent are unknown. */
  add(event: PastEvent, isAllowed: (metric: Metric) => boolean): Record<string, Json> {
    const before = this.#last
    this.#first = Math.min(this.#first, event.emittedAt)
    this.#last = Math.max(before, event.emittedAt)

    const features: Record<string, Json> = {}
    this.metrics.forEach((metric, index) => {
      if (!isAllowed(metric)) {
        this.#totals[index] = undefined
        features[metric.key] = null
        return
      }
      const { windowMs = Infinity } = metric
      const edge = this.#last - windowMs
      let total = this.#totals[index]
      if (total === undefined) total = this.#sum(metric, edge, Infinity)
      else if (this.#first <= edge) total -= this.#sum(metric, before - windowMs, edge)
      if (event.emittedAt > edge) total += metric.contribution(event.type, event.fields) ?? 0n
      this.#totals[index] = total
      features[metric.key] = metric.read(total)
    })
    this.history.splice(firstAfter(this.history, event.emittedAt), 0, event)
    return features
  }

  /** Drops the events of a purpose, and every total that needs the purpose or counted one of them. */
  forget(purpose: string): void {
    const types = new Set(this.history.filter((event) => event.purpose === purpose).map(({ type }) => type))
    this.history = this.history.filter((event) => event.purpose !== purpose)
    this.metrics.forEach(({ purposes, events }, index) => {
      if (purposes.includes(purpose) || events.some((type) => types.has(type)))
        this.#totals[index] = undefined
    })
    if (this.history.length === 0) {
      this.#totals.fill(undefined)
      ;[this.#first, this.#last] = NO_EVENTS
    }
  }

  #sum(metric: Metric, after: number, until: number): bigint {
    let sum = 0n
    for (const { type, fields } of this.history.slice(
      firstAfter(this.history, after),
      firstAfter(this.history, until),
    )) {
      sum += metric.contribution(type, fields) ?? 0n
    }
    return sum
  }
}
