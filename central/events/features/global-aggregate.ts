import type { Accumulator } from '../../../contracts/semantic/accumulators.ts'
import type { Aggregate, Metric } from '../../../contracts/semantic/definitions.ts'
import { add, divide } from '../../../policy/arithmetic.ts'
import type { Exact } from '../../../policy/numbers.ts'
import { decode, encode, NUMBER } from '../../../policy/types.ts'
import type { Json } from '../../../protocols/canonical.ts'
import type { Contribution } from './remainders.ts'

/** The number and the total of the events that were kept at one sample rate. */
interface Stratum {
  count: number
  total: Accumulator
}

/** Aggregates a global metric over all subjects. An event that was kept at a sample rate stands for 1/rate events. */
export class GlobalAggregate {
  /** Whether the value is scaled up from a sample. */
  isEstimate = false
  #isUnscalable = false
  readonly #strata = new Map<number, Stratum>()
  /** The digests, grouped by their first two digits, because one Set holds at most 2^24 values. */
  readonly #values = new Map<string, Set<string>>()
  readonly countsSubjects: boolean

  constructor(
    readonly metric: Metric,
    readonly aggregate: Aggregate,
    readonly after: number,
  ) {
    this.countsSubjects = aggregate.spec.input === 'digest' && !aggregate.sources[0]?.field
  }

  /** Adds all the contributions of one subject. */
  add(contributions: readonly Contribution[]): void {
    this.addSubject(this.addSome(contributions))
  }

  /**
   * Adds some of a subject's contributions. If the aggregate counts subjects, it returns the highest rate at which
   * they were sampled, and otherwise 0. Pass the highest of a subject's results to `addSubject`.
   */
  addSome(contributions: readonly Contribution[]): number {
    const { spec, events } = this.aggregate
    let subjectRate = 0
    for (const { value, count, sample } of contributions) {
      const rate = this.metric.isSampleOnly ? 1 : (sample?.rate ?? 1)
      if (rate < 1) {
        // The compiler refuses what cannot be scaled up, but an earlier contract may have sampled these events.
        const isOneSample = this.countsSubjects && events.length === 1 && sample?.strategy === 'sticky'
        this.#isUnscalable ||= !isOneSample && !spec.sampling
        this.isEstimate = true
      }
      if (this.countsSubjects) subjectRate = Math.max(subjectRate, rate)
      else if (spec.input !== 'digest') this.#count(rate, count).total.add(value, 0)
      else this.#addDigest(value as string)
    }
    return subjectRate
  }

  addSubject(rate: number): void {
    if (rate > 0) this.#count(rate, 1)
  }

  read(): Json {
    const { input, sampling } = this.aggregate.spec
    if (this.#isUnscalable) return null
    const count = this.#scaled(({ count }) => count)
    if (this.countsSubjects) return encode(NUMBER, count)
    if (input === 'digest') return [...this.#values.values()].reduce((sum, { size }) => sum + size, 0)
    if (!sampling) return this.#strata.get(1)?.total.read() ?? null
    const total = this.#scaled(({ total }) => decode(NUMBER, total.read()) as Exact | undefined)
    return encode(NUMBER, sampling.estimate(count, total))
  }

  #addDigest(digest: string): void {
    const start = digest.slice(0, 2)
    this.#values.set(start, (this.#values.get(start) ?? new Set<string>()).add(digest))
  }

  #count(rate: number, count: number): Stratum {
    const { aggregate } = this
    let stratum = this.#strata.get(rate)
    if (!stratum) {
      stratum = { count: 0, total: (aggregate.spec.sampling?.total ?? aggregate.spec.accumulator)(aggregate) }
      this.#strata.set(rate, stratum)
    }
    stratum.count += count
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
