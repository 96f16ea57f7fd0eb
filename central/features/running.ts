import { type Accumulator, accumulatorOf } from '../../contracts/accumulators.ts'
import type { Aggregate, Derived } from '../../contracts/definitions.ts'
import { type Features, featuresOf } from '../../contracts/features.ts'
import type { SemanticLayer } from '../../contracts/semantic.ts'
import type { Json } from '../../protocols/canonical.ts'
import type { PastEvent } from './events.ts'
import type { Gaps } from './gaps.ts'
import { Reports, type StoredReports } from './reports.ts'

/**
 * `first` and `last` are the times of the subject's oldest and newest events. Fingerprints and their states
 * stand in two lists, which are much cheaper to write and to parse than an object.
 */
type Stored = [
  first: number,
  last: number,
  arrivals: number,
  fingerprints: string,
  states: Json[],
  reports?: StoredReports,
]

const FINGERPRINTS = new WeakMap<Layer, string>()

function fingerprintsOf(layer: Layer): string {
  if (!FINGERPRINTS.has(layer))
    FINGERPRINTS.set(layer, layer.aggregates.map(({ fingerprint }) => fingerprint).join())
  return FINGERPRINTS.get(layer) as string
}

const [NEVER, ALWAYS] = [Number.MAX_SAFE_INTEGER, Number.MIN_SAFE_INTEGER]

export type Allows = (derived: Derived) => boolean

export type Layer = Pick<SemanticLayer, 'aggregates' | 'metrics' | 'dimensions'>

/** What is about to happen to a subject, which decides how much of its history must be at hand. */
export interface Outlook {
  /** The earliest and the latest time that its windows may move to. */
  from: number
  until: number
  mayRevoke: boolean
  mayGrant: boolean
  /** Its consent so far. */
  allows: Allows
}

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
 * One subject's metrics and dimensions, kept as exact running states. A window ends at the subject's newest
 * event, and what leaves it is taken back, so an event costs the same however long the history is.
 */
export class RunningFeatures {
  /** Sorted by time and then by arrival. The caller loads what `needs` names. */
  history: PastEvent[] = []
  /** How many events it has had, which numbers the next. */
  arrivals: number
  /** Most subjects have none, and pay nothing for them. */
  reports: Reports | undefined
  #first: number
  #last: number
  /** In the order of the aggregates. A missing one is rebuilt from the history when it is next needed. */
  readonly #states: (Accumulator | undefined)[]

  constructor(
    private readonly layer: Layer,
    stored: string | undefined,
  ) {
    const [first, last, arrivals, fingerprints, states, reports]: Stored = stored
      ? JSON.parse(stored)
      : [NEVER, ALWAYS, 0, '', []]
    this.#first = first
    this.#last = last
    this.arrivals = arrivals
    this.reports = reports && new Reports(reports)
    const order = fingerprints === fingerprintsOf(layer) ? undefined : fingerprints.split(',')
    this.#states = layer.aggregates.map((aggregate, index) => {
      const state = states[order ? order.indexOf(aggregate.fingerprint) : index] ?? null
      return state === null ? undefined : accumulatorOf(aggregate, state)
    })
  }

  serialise(): string {
    const states = this.#states.map((state) => state?.save() ?? null)
    const stored: Stored = [this.#first, this.#last, this.arrivals, fingerprintsOf(this.layer), states]
    if (this.reports) stored[5] = this.reports.held
    return JSON.stringify(stored)
  }

  /** Whether a revocation has nothing to delete, as with most "no" answers in an import. */
  get isUntouched(): boolean {
    return this.arrivals === 0 && !this.reports
  }

  get hasEvents(): boolean {
    return this.#first <= this.#last
  }

  /** The times, `after` excluded, of the stored events that it will have to look at. */
  needs({ from, until, mayRevoke, mayGrant, allows }: Outlook): [after: number, until: number][] {
    if (!this.hasEvents) return []
    if (mayRevoke) return [[ALWAYS, NEVER]]
    const spans: [after: number, until: number][] = []
    this.layer.aggregates.forEach((aggregate, index) => {
      const { windowMs = Infinity } = aggregate
      const state = this.#states[index]
      const after = Math.max(ALWAYS, this.#last - windowMs)
      const isLeft = until > this.#last && this.#first <= until - windowMs && from - windowMs < this.#last
      const isAllowed = allows(aggregate)
      const isLacking = isAllowed ? !state : mayGrant
      if (!isLacking && !(isAllowed && state?.remove && isLeft)) return
      const end = isLacking ? NEVER : until - windowMs
      const same = spans.find(([start]) => start === after)
      if (same) same[1] = Math.max(same[1], end)
      else spans.push([after, end])
    })
    return spans
  }

  /** Builds the states that are new, changed or newly allowed, and drops those without consent. */
  backfill(allows: Allows): boolean {
    let hasBuilt = false
    this.layer.aggregates.forEach((aggregate, index) => {
      if (!allows(aggregate)) this.#states[index] = undefined
      else if (!this.#states[index]) {
        const state = accumulatorOf(aggregate)
        for (const event of this.#between(this.#edgeOf(aggregate), NEVER)) {
          const value = aggregate.observe(event)
          if (value !== undefined) state.add(value, event.emittedAt)
        }
        this.#states[index] = state
        hasBuilt = true
      }
    })
    return hasBuilt
  }

  /** Moves the end of every window forward to `time`. */
  advance(time: number): void {
    const before = this.#last
    if (time <= before) return
    this.#last = time
    this.layer.aggregates.forEach((aggregate, index) => {
      const state = this.#states[index]
      const edge = this.#edgeOf(aggregate)
      if (!state || edge < this.#first) return
      if (edge >= before) this.#states[index] = accumulatorOf(aggregate)
      else if (!state.remove) state.expire?.(edge)
      else {
        for (const event of this.#between(before - (time - edge), edge)) {
          const value = aggregate.observe(event)
          if (value !== undefined) state.remove(value)
        }
      }
    })
  }

  add(event: PastEvent, allows: Allows): void {
    const { emittedAt } = event
    this.backfill(allows)
    this.advance(emittedAt)
    this.#first = Math.min(this.#first, emittedAt)
    this.arrivals++
    this.layer.aggregates.forEach((aggregate, index) => {
      const state = this.#states[index]
      const value = state && emittedAt > this.#edgeOf(aggregate) ? aggregate.observe(event) : undefined
      if (value !== undefined) state?.add(value, emittedAt)
    })
    if (emittedAt === this.#last) this.history.push(event)
    else this.history.splice(firstAfter(this.history, emittedAt), 0, event)
  }

  /** The values as of the last `add` or `advance`. Those without consent, or with a gap, are unknown. */
  read(allows: Allows, gaps: Gaps): Features {
    let index = 0
    const read = (aggregate: Aggregate): Json => {
      const state = this.#states[index++]
      return state && !gaps.spoils(aggregate, this.#edgeOf(aggregate)) ? state.read() : null
    }
    const { reports } = this
    return featuresOf(this.layer, read, allows, reports && ((metric) => reports.read(metric, this.#last)))
  }

  /** Drops the events of a purpose, and every state that needs the purpose or may owe something to them. */
  forget(purpose: string): void {
    this.reports?.forget(purpose)
    const types = new Set(this.history.filter((event) => event.purpose === purpose).map(({ type }) => type))
    const before = this.#last
    this.history = this.history.filter((event) => event.purpose !== purpose)
    this.#first = this.history[0]?.emittedAt ?? NEVER
    this.#last = this.history.at(-1)?.emittedAt ?? ALWAYS
    this.layer.aggregates.forEach(({ purposes, storedEvents, windowMs }, index) => {
      const hasMoved = windowMs !== undefined && this.#last !== before
      if (hasMoved || purposes.includes(purpose) || storedEvents.some((type) => types.has(type)))
        this.#states[index] = undefined
    })
  }

  #edgeOf({ windowMs = Infinity }: Aggregate): number {
    return this.#last - windowMs
  }

  #between(after: number, until: number): PastEvent[] {
    return this.history.slice(firstAfter(this.history, after), firstAfter(this.history, until))
  }
}
