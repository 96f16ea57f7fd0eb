import { type Accumulator, accumulatorOf, distinctKey } from '../../contracts/accumulators.ts'
import type { Aggregate, Metric } from '../../contracts/definitions.ts'
import { add, divide } from '../../policy/arithmetic.ts'
import type { Exact } from '../../policy/numbers.ts'
import { decode, encode, NUMBER } from '../../policy/types.ts'
import type { Json } from '../../protocols/canonical.ts'
import type { PastEvent } from './events.ts'

/** Past this many different values of a field, a global `distinct()` is unknown. */
export const MAX_GLOBAL_DISTINCT = 1_000_000

/** What the events that were kept at one sample rate come to. */
interface Stratum {
  count: number
  total: Accumulator
}

/** A global metric's aggregate. Each event stands for 1/rate of them, by the rate that it was kept at. */
export class Tally {
  /** Whether the value is scaled up from a sample. */
  isEstimate = false
  #isSpoilt = false
  readonly #strata = new Map<number, Stratum>()
  readonly #values = new Set<string>()
  readonly #countsSubjects: boolean

  constructor(
    readonly metric: Metric,
    private readonly aggregate: Aggregate,
    readonly after: number,
  ) {
    this.#countsSubjects = aggregate.kind === 'distinct' && !aggregate.sources[0]?.field
  }

  /** Takes all of one subject's events. */
  add(history: readonly PastEvent[]): void {
    const { aggregate } = this
    const { kind, events } = aggregate
    let subjectRate = 0
    for (const event of history) {
      const value = event.emittedAt > this.after ? aggregate.observe(event) : undefined
      if (value === undefined) continue
      const rate = this.metric.isSampleOnly ? 1 : (event.sample?.rate ?? 1)
      if (rate < 1) {
        // The compiler refuses what cannot be scaled up, but an earlier contract may have sampled these events.
        const isOneSample = this.#countsSubjects && events.length === 1 && event.sample?.strategy === 'sticky'
        this.#isSpoilt ||= !isOneSample && !['count', 'sum', 'average'].includes(kind)
        this.isEstimate = true
      }
      if (this.#countsSubjects) subjectRate = Math.max(subjectRate, rate)
      else if (kind !== 'distinct') this.#count(rate).total.add(value, 0)
      else if (this.#values.size <= MAX_GLOBAL_DISTINCT) this.#values.add(distinctKey(value))
    }
    if (subjectRate > 0) this.#count(subjectRate)
  }

  read(): Json {
    const { kind } = this.aggregate
    if (this.#isSpoilt || this.#values.size > MAX_GLOBAL_DISTINCT) return null
    if (kind === 'minimum' || kind === 'maximum') return this.#strata.get(1)?.total.read() ?? null
    if (kind === 'distinct' && !this.#countsSubjects) return this.#values.size
    const count = this.#scaled(({ count }) => count)
    if (kind === 'count' || kind === 'distinct') return encode(NUMBER, count)
    const sum = this.#scaled(({ total }) => decode(NUMBER, total.read()) as Exact | undefined)
    return encode(NUMBER, kind === 'sum' || sum === undefined ? sum : divide(sum, count ?? 0))
  }

  #count(rate: number): Stratum {
    const { aggregate } = this
    const stratum = this.#strata.get(rate) ?? {
      count: 0,
      total: accumulatorOf({ ...aggregate, kind: aggregate.kind === 'average' ? 'sum' : aggregate.kind }),
    }
    stratum.count++
    this.#strata.set(rate, stratum)
    return stratum
  }

  #scaled(part: (stratum: Stratum) => Exact | undefined): Exact | undefined {
    let sum: Exact | undefined = 0
    for (const [rate, stratum] of this.#strata) {
      const sampled = part(stratum)
      const whole = sampled === undefined ? undefined : divide(sampled, rate)
      sum = sum === undefined || whole === undefined ? undefined : add(sum, whole)
    }
    return sum
  }
}
