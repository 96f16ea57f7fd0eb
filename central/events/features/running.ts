import { type Accumulator, accumulatorOf, DistinctCounter } from '../../../contracts/semantic/accumulators.ts'
import type { Aggregate, NeedsConsent, ObservedEvent } from '../../../contracts/semantic/definitions.ts'
import { type Features, featuresOf } from '../../../contracts/semantic/features.ts'
import type { SemanticLayer } from '../../../contracts/semantic/read.ts'
import type { Json } from '../../../protocols/canonical.ts'
import { appendBacklog, type Backlog, LONG_HISTORY, newBacklog, noteRevocation, restart } from './backlog.ts'
import { DeviceReports, type StoredReports } from './device-reports.ts'
import type { PastEvent } from './events.ts'
import { RemainderIndex, type StoredIndex } from './remainder-index.ts'
import { accumulated, contributionsTo, type RecordedEvents, type Remainder } from './remainders.ts'
import type { SamplingGaps } from './sampling-gaps.ts'

/**
 * The stored form of a subject's features. No event of the subject is older than `first`, and all windows end
 * at `last`. Fingerprints and states are kept in two lists, which are much cheaper to write and to parse than
 * an object.
 */
export type StoredFeatures = [
  first: number,
  last: number,
  arrivals: number,
  fingerprints: string,
  states: Json[],
  reports?: StoredReports | null,
  remainders?: StoredIndex | null,
  recentKeys?: string | null,
  formerKeys?: number[] | null,
  backlog?: Backlog | null,
  expiries?: number,
]

const FINGERPRINTS = new WeakMap<FeatureLayer, string>()

function fingerprintsOf(layer: FeatureLayer): string {
  if (!FINGERPRINTS.has(layer))
    FINGERPRINTS.set(layer, layer.aggregates.map(({ fingerprint }) => fingerprint).join())
  return FINGERPRINTS.get(layer) as string
}

const [NEVER, ALWAYS] = [Number.MAX_SAFE_INTEGER, Number.MIN_SAFE_INTEGER]

export type ConsentPredicate = (derived: NeedsConsent) => boolean

export type FeatureLayer = Pick<SemanticLayer, 'aggregates' | 'metrics' | 'dimensions'>

export const NO_LAYER: FeatureLayer = { aggregates: [], metrics: new Map(), dimensions: new Map() }

/** Describes what is about to happen to a subject, which decides how much of their history must be loaded. */
export interface LoadHint {
  /** The earliest and the latest time that the subject's windows may move to. */
  from: number
  until: number
  mayRevoke: boolean
  mayGrant: boolean
  /** The subject's consent so far. */
  allows: ConsentPredicate
  /** The events that are about to be added or deleted. */
  events?: ObservedEvent[] | undefined
}

const NO_DISTINCT: ReadonlyMap<string, DistinctCounter | undefined> = new Map()

const jsonOf = (value: unknown): string => (value === undefined ? 'null' : JSON.stringify(value))

const isSavedDistinct = (state: Json): boolean =>
  typeof state === 'object' && state !== null && 'distinct' in state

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
 * event, and events that leave it are subtracted, so each event costs the same however long the history is.
 */
export class RunningFeatures {
  /**
   * The loaded events, sorted by time and then by arrival. The caller loads the ranges that `needs` returns.
   */
  history: PastEvent[] = []
  /** The loaded remainders. The caller loads those that `remaindersNeeded` returns. */
  remainder: Remainder | undefined
  /** The index of remainders, which exists only once one of the subject's events has expired. */
  remainders: RemainderIndex | undefined
  /** Each `distinct()` that was stored, by fingerprint, with its state if the layer still defines it. */
  storedDistinct: ReadonlyMap<string, DistinctCounter | undefined> = NO_DISTINCT
  /** Whether the features were stored under different definitions. */
  readonly isOutdated: boolean
  /** How many events the subject has had, which is the number of the next one. */
  arrivals: number
  /** The duplicate keys of the newest events, joined. `DuplicateKeys` reads and writes them. */
  recentKeys: string
  /** The keys of merged subjects, under which the duplicate keys of their deleted events were hashed. */
  formerKeys: number[] | undefined
  /** The reports from devices. Most subjects have none, and then this costs nothing. */
  reports: DeviceReports | undefined
  /** While there is a backlog, the states hold only the events before it, and nothing moves them. */
  backlog: Backlog | undefined
  /** The states of a subject with a backlog stay as they were stored, whichever definitions their events come under. */
  #frozen: [fingerprints: string, states: Json[]] | undefined
  /** Counts the expiries since a state went missing, so that one built from an older snapshot is not stored. */
  #expiries: number
  #first: number
  #last: number
  /**
   * The states, in the order of the aggregates. A missing one is rebuilt from the history when it is next
   * needed.
   */
  #states: (Accumulator | undefined)[] = []

  constructor(
    private readonly layer: FeatureLayer,
    stored: string | undefined,
  ) {
    const [
      first,
      last,
      arrivals,
      fingerprints,
      states,
      reports,
      remainders,
      recentKeys,
      formerKeys,
      backlog,
      expiries,
    ]: StoredFeatures = stored ? JSON.parse(stored) : [NEVER, ALWAYS, 0, '', []]
    this.#first = first
    this.#last = last
    this.arrivals = arrivals
    this.reports = reports ? new DeviceReports(reports) : undefined
    this.remainders = remainders ? new RemainderIndex(remainders) : undefined
    this.recentKeys = recentKeys ?? ''
    this.formerKeys = formerKeys ?? undefined
    this.backlog = backlog ?? undefined
    this.#expiries = expiries ?? 0
    this.isOutdated = stored !== undefined && !backlog && fingerprints !== fingerprintsOf(layer)
    if (backlog) this.#frozen = [fingerprints, states]
    else this.#restore(fingerprints, states)
  }

  serialise(): string {
    const [fingerprints, states] = this.#frozen ?? [
      fingerprintsOf(this.layer),
      this.#states.map((state) => state?.save() ?? null),
    ]
    const expiries = this.#expiries > 0 && states.includes(null) ? this.#expiries : undefined
    // This runs for nearly every event, and `JSON.stringify` of the whole would take twice as long. Neither
    // fingerprints nor keys hold a character that needs escaping.
    const head = `${this.#first},${this.#last},${this.arrivals},"${fingerprints}",${JSON.stringify(states)}`
    const middle = `${jsonOf(this.reports?.stored)},${jsonOf(this.remainders?.stored)},"${this.recentKeys}"`
    const tail =
      this.formerKeys || this.backlog || expiries
        ? `,${[this.formerKeys, this.backlog, expiries].map(jsonOf)}`
        : ''
    return `[${head},${middle}${tail}]`
  }

  /** Takes over another subject's history, whose rows have been moved here. All states are rebuilt when needed. */
  absorb(other: RunningFeatures): void {
    this.#first = Math.min(this.#first, other.#first)
    this.#last = Math.max(this.#last, other.#last)
    if (this.backlog || other.backlog) {
      appendBacklog(this.fallBehind(), other.backlog ?? newBacklog(other.arrivals), this.arrivals)
      this.#first = this.#last = ALWAYS
    }
    this.arrivals += other.arrivals
    this.discard()
    if (other.formerKeys) this.formerKeys = [...(this.formerKeys ?? []), ...other.formerKeys]
    if (other.reports) {
      this.reports ??= new DeviceReports()
      this.reports.absorb(other.reports)
    }
    if (other.remainders) {
      this.remainders ??= new RemainderIndex()
      this.remainders.absorb(other.remainders)
    }
  }

  /** Stops the states where they are. New events must then wait, and the caller counts only their arrivals. */
  fallBehind(): Backlog {
    this.backlog ??= newBacklog(this.arrivals)
    return this.backlog
  }

  /** Lets the states be changed again. Put the backlog back before saving, unless it has been worked off. */
  takeBacklog(): Backlog | undefined {
    const { backlog } = this
    if (this.#frozen) {
      const isOfOtherLayer = this.#frozen[0] !== fingerprintsOf(this.layer)
      this.#thaw()
      if (isOfOtherLayer && backlog?.stage === 'writing') this.discard()
    }
    this.backlog = undefined
    return backlog
  }

  /** Drops every state, and whatever is being built for a backlog. */
  discard(): void {
    this.#thaw()
    this.#states.fill(undefined)
    if (this.backlog) restart(this.backlog)
  }

  /** Moves the end of every window forward to `time` by dropping its state, which takes no events. */
  skipTo(time: number): void {
    if (time <= this.#last) return
    this.#last = time
    this.layer.aggregates.forEach(({ windowMs }, index) => {
      if (windowMs !== undefined) this.#states[index] = undefined
    })
  }

  /** The aggregates that are allowed and have no state. */
  lacking(allows: ConsentPredicate): Aggregate[] {
    return this.layer.aggregates.filter((aggregate, index) => !this.#states[index] && allows(aggregate))
  }

  /** Takes a state that was built elsewhere, unless there is one. */
  adopt(aggregate: Aggregate, state: Accumulator): void {
    this.#states[this.layer.aggregates.indexOf(aggregate)] ??= state
  }

  distinctStates(): [Aggregate, DistinctCounter][] {
    const found: [Aggregate, DistinctCounter][] = []
    this.#states.forEach((state, index) => {
      if (state instanceof DistinctCounter) found.push([this.layer.aggregates[index] as Aggregate, state])
    })
    return found
  }

  /** Whether a revocation has nothing to delete, as is true for most refusals of consent in an import. */
  get isUntouched(): boolean {
    return this.arrivals === 0 && !this.reports
  }

  /** The time at which all windows end. */
  get last(): number {
    return this.#last
  }

  /** After a revocation with a backlog, only the stored events can tell where the windows end. */
  get hasWindowEnd(): boolean {
    return this.#last !== ALWAYS
  }

  get hasEvents(): boolean {
    return this.#first <= this.#last
  }

  /** Returns the time ranges of the stored events that must be loaded. `after` itself is excluded. */
  needs({ from, until, mayRevoke, mayGrant, allows }: LoadHint): [after: number, until: number][] {
    if (!this.hasEvents || this.backlog) return []
    if (mayRevoke) return [[ALWAYS, NEVER]]
    const spans: [after: number, until: number][] = []
    this.layer.aggregates.forEach((aggregate, index) => {
      const { windowMs = Infinity } = aggregate
      const state = this.#states[index]
      const after = Math.max(ALWAYS, this.#last - windowMs)
      const isLeft = until > this.#last && this.#first <= until - windowMs && from - windowMs < this.#last
      const isAllowed = allows(aggregate)
      const isLacking = isAllowed ? !state || (state.runsOutAt ?? Infinity) <= until - windowMs : mayGrant
      if (!isLacking && !(isAllowed && state?.remove && isLeft)) return
      const end = isLacking ? NEVER : until - windowMs
      const same = spans.find(([start]) => start === after)
      if (same) same[1] = Math.max(same[1], end)
      else spans.push([after, end])
    })
    return spans
  }

  /** Returns the definitions whose remainders must be loaded. */
  remaindersNeeded({ mayRevoke, mayGrant, allows }: LoadHint): string[] {
    const { remainders } = this
    if (!remainders || this.backlog) return []
    const isNeeded = (aggregate: Aggregate, index: number): boolean =>
      mayRevoke || aggregate.windowMs !== undefined || (allows(aggregate) ? !this.#states[index] : mayGrant)
    return this.layer.aggregates.flatMap((aggregate, index) =>
      remainders.has(aggregate.meaning) && isNeeded(aggregate, index) ? aggregate.meaning : [],
    )
  }

  /** Builds the states that are new, changed or newly allowed, and drops those without consent. */
  backfill(allows: ConsentPredicate): boolean {
    if (this.backlog) return false
    let hasBuilt = false
    this.layer.aggregates.forEach((aggregate, index) => {
      if (!allows(aggregate)) this.#states[index] = undefined
      else if (!this.#states[index]) {
        this.#states[index] = this.#build(aggregate)
        hasBuilt = true
      }
    })
    return hasBuilt
  }

  /** Moves the end of every window forward to `time`. */
  advance(time: number): void {
    const before = this.#last
    if (time <= before || this.backlog) return
    this.#last = time
    this.layer.aggregates.forEach((aggregate, index) => {
      const state = this.#states[index]
      const edge = this.#edgeOf(aggregate)
      if (!state || edge === -Infinity || (edge < this.#first && !this.remainder)) return
      if (edge >= Math.min(before, state.runsOutAt ?? Infinity)) this.#states[index] = this.#build(aggregate)
      else if (!state.remove) state.expire?.(edge)
      else {
        const after = before - (time - edge)
        const leaving = { history: this.#between(after, edge), remainder: this.remainder }
        for (const each of contributionsTo(aggregate, leaving, after, edge))
          state.remove(each.value, each.time)
      }
    })
  }

  /**
   * Prepares for deleting events from before `horizon`. Neither of the stored times is then that of a deleted event.
   * The windows move no further, since events that have waited for Pulse must still fall into them.
   */
  release(horizon: number): RemainderIndex {
    if (this.backlog) {
      this.discard()
      if (this.hasWindowEnd) this.skipTo(horizon)
    }
    this.#expiries++
    this.advance(horizon)
    this.#first = ALWAYS
    this.remainders ??= new RemainderIndex()
    return this.remainders
  }

  /** Subtracts deleted events from the windows that hold them, except those after `keptAfter`, which stay in a remainder. */
  takeBack(deleted: RecordedEvents, keptAfter: (meaning: string) => number): void {
    if (this.backlog) this.discard()
    this.layer.aggregates.forEach((aggregate, index) => {
      const state = this.#states[index]
      if (!state || aggregate.windowMs === undefined) return
      const [edge, until] = [this.#edgeOf(aggregate), keptAfter(aggregate.meaning)]
      for (const { value, time } of contributionsTo(aggregate, deleted, edge, until)) {
        if (state.remove) state.remove(value, time)
        else this.#states[index] = undefined
      }
    })
  }

  add(event: PastEvent, allows: ConsentPredicate): void {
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

  /**
   * Returns the values as of the last `add` or `advance`. A value that lacks consent, or whose events have a
   * sampling gap, is unknown.
   */
  read(allows: ConsentPredicate, gaps: SamplingGaps): Features {
    let index = 0
    const read = (aggregate: Aggregate): Json => {
      const state = this.#states[index++]
      return state && !gaps.affects(aggregate, this.#edgeOf(aggregate)) ? state.read() : null
    }
    const { reports } = this
    return featuresOf(this.layer, read, allows, reports && ((metric) => reports.read(metric, this.#last)))
  }

  /**
   * Drops the events and remainders of a purpose, and every state that needs the purpose or may have counted
   * them.
   */
  forget(purpose: string): void {
    this.reports?.forget(purpose)
    if (this.backlog) {
      this.remainders?.forget(purpose)
      this.discard()
      this.#first = this.#last = ALWAYS
      if (this.arrivals > LONG_HISTORY) noteRevocation(this.backlog, purpose, this.arrivals)
      return
    }
    const types = new Set(this.history.filter((event) => event.purpose === purpose).map(({ type }) => type))
    const before = this.#last
    this.history = this.history.filter((event) => event.purpose !== purpose)
    this.remainders?.forget(purpose)
    const dropped = this.remainders?.dropped ?? []
    for (const definition of dropped) this.remainder?.delete(definition)
    if (Object.keys(this.remainders?.stored ?? {}).length === 0)
      this.#first = this.history[0]?.emittedAt ?? NEVER
    this.#last = this.history.at(-1)?.emittedAt ?? ALWAYS
    this.layer.aggregates.forEach(({ purposes, storedEvents, windowMs, meaning }, index) => {
      const hasMoved = windowMs !== undefined && this.#last !== before
      const hasLost = dropped.includes(meaning) || storedEvents.some((type) => types.has(type))
      if (hasMoved || hasLost || purposes.includes(purpose)) this.#states[index] = undefined
    })
  }

  #restore(fingerprints: string, states: Json[]): void {
    const order = fingerprints === fingerprintsOf(this.layer) ? undefined : fingerprints.split(',')
    this.#states = this.layer.aggregates.map((aggregate, index) => {
      const state = states[order ? order.indexOf(aggregate.fingerprint) : index] ?? null
      return state === null ? undefined : accumulatorOf(aggregate, state)
    })
    if (!states.some(isSavedDistinct)) return
    const loaded = new Map(this.distinctStates().map(([{ fingerprint }, state]) => [fingerprint, state]))
    const names = fingerprints.split(',').filter((_, index) => isSavedDistinct(states[index] ?? null))
    this.storedDistinct = new Map(names.map((name) => [name, loaded.get(name)]))
  }

  #thaw(): void {
    if (this.#frozen) this.#restore(...this.#frozen)
    this.#frozen = undefined
  }

  #build(aggregate: Aggregate): Accumulator {
    const edge = this.#edgeOf(aggregate)
    const recorded = { history: this.#between(edge, NEVER), remainder: this.remainder }
    return accumulated(aggregate, contributionsTo(aggregate, recorded, edge))
  }

  #edgeOf({ windowMs = Infinity }: Aggregate): number {
    return this.#last - windowMs
  }

  #between(after: number, until: number): PastEvent[] {
    return this.history.slice(firstAfter(this.history, after), firstAfter(this.history, until))
  }
}
