import { sql } from 'kysely'
import type { Bundle } from '../../../contracts/bundle.ts'
import type { Experiment, GuardrailMeasure, Measure } from '../../../contracts/experiments/experiment.ts'
import { measurementsOf, type Measurement as Taken } from '../../../contracts/experiments/measurements.ts'
import type { Purpose } from '../../../contracts/privacy/purposes.ts'
import type { Aggregate } from '../../../contracts/semantic/definitions.ts'
import { DAY } from '../../../protocols/time.ts'
import { EventReader } from '../../events/features/event-reader.ts'
import {
  type Person,
  type PopulationScope,
  peoplePages,
  remaindersOf,
  spanning,
} from '../../events/features/people-pages.ts'
import { accumulated, contributionsTo, type RecordedEvents } from '../../events/features/remainders.ts'
import type { Transaction } from '../../storage/db/database.ts'
import { joined, type Sql, selectTexts } from '../../storage/db/json-rows.ts'
import type { Exposure } from './assignments/participants.ts'
import { StratifiedMoments } from './statistics/stratified-moments.ts'

type Exposed = Pick<Exposure, 'variant' | 'weights' | 'exposed_at' | 'purpose'>

export type OutcomeContext<M extends Measure = Measure> = Taken<M> & { moments: StratifiedMoments }

export function totalOf(
  aggregate: Aggregate,
  recorded: RecordedEvents,
  after?: number,
  until?: number,
): number {
  if (recorded.history.length === 0 && !recorded.remainder) return 0
  return Number(accumulated(aggregate, contributionsTo(aggregate, recorded, after, until)).read() ?? 0)
}

/**
 * What the exposed people did, with each person counted once. A person enters a metric only when its time
 * span has passed for them. From then on their outcome no longer changes, which a sequential test relies on.
 */
export class ExperimentOutcomes {
  readonly exposed: number[]
  /**
   * For each variant, how many exposed people consent to the primary metric. `expected` is how many the
   * weights would have given. A variant that drives people to withdraw that consent skews the comparison, and
   * so must show in the sample ratio.
   */
  readonly measurable: number[]
  readonly expected: number[]
  /** The primary metric comes first. */
  readonly metrics: OutcomeContext[]
  readonly guardrails: OutcomeContext<GuardrailMeasure>[]
  /** The primary metric again, split by the UTC day on which each person's window closed. */
  readonly days = new Map<number, StratifiedMoments>()
  readonly #readings: OutcomeContext[]
  /** Each set of weights that has been seen, parsed. */
  readonly #chances = new Map<string, number[]>()

  constructor(
    private readonly bundle: Bundle,
    private readonly experiment: Experiment,
    readonly now: number,
  ) {
    const { split } = experiment
    this.exposed = split.variants.map(() => 0)
    this.measurable = split.variants.map(() => 0)
    this.expected = split.variants.map(() => 0)
    const { metrics, guardrails } = measurementsOf(experiment)
    this.metrics = metrics.map((reading) => ({ ...reading, moments: new StratifiedMoments() }))
    this.guardrails = guardrails.map((reading) => ({ ...reading, moments: new StratifiedMoments() }))
    this.#readings = [...this.metrics, ...this.guardrails]
  }

  get primary(): OutcomeContext {
    return this.metrics[0] as OutcomeContext
  }

  add(
    { variant: name, weights, exposed_at, purpose }: Exposed,
    { consent }: Pick<Person, 'consent'>,
    recorded: RecordedEvents,
  ): void {
    // Most measures need the same purpose.
    let allowed: string | undefined
    const allows = (each: string): boolean => {
      if (each !== allowed && !consent.holds(this.bundle.purposes.get(each) as Purpose, exposed_at))
        return false
      allowed = each
      return true
    }
    if (!allows(purpose)) return
    const variant = this.experiment.split.variants.indexOf(name)
    ;(this.exposed[variant] as number)++
    if (this.primary.measure.aggregate.purposes.every(allows)) {
      ;(this.measurable[variant] as number)++
      const chances = this.#chances.get(weights) ?? (JSON.parse(weights) as number[])
      this.#chances.set(weights, chances)
      for (let index = 0; index < chances.length; index++)
        (this.expected[index] as number) += chances[index] as number
    }
    for (const reading of this.#readings) {
      const { measure, spanMs, moments } = reading
      const end = exposed_at + spanMs
      // Without consent nothing was stored, which must not be counted as having done nothing.
      if (end > this.now || !measure.aggregate.purposes.every(allows)) continue
      const total = totalOf(reading.outcome, recorded, exposed_at, end)
      const outcome = measure.isRate ? Number(total > 0) : total
      const before = totalOf(reading.before, recorded, exposed_at - this.experiment.windowMs, exposed_at)
      moments.add(variant, outcome, before, weights)
      if (reading === this.primary) this.#dayOf(end).add(variant, outcome, before, weights)
    }
  }

  #dayOf(time: number): StratifiedMoments {
    const day = Math.floor(time / DAY)
    if (!this.days.has(day)) this.days.set(day, new StratifiedMoments())
    return this.days.get(day) as StratifiedMoments
  }
}

/** Returns some exposures by their subjects. Most are alike but for their times, and share their texts. */
async function exposuresIn(tx: Transaction, rows: Sql): Promise<Map<number, Exposed>> {
  const item = sql`subject || ' ' || exposed_at || '\n' || variant || '\n' || weights || '\n' || purpose || '\t'`
  const kinds = new Map<string, [string, string, string]>()
  const found = new Map<number, Exposed>()
  for (const text of await selectTexts(tx, sql`select ${joined(tx, item)} from ${rows}`)) {
    const [space, end] = [text.indexOf(' '), text.indexOf('\n')]
    const rest = text.slice(end + 1)
    if (!kinds.has(rest)) kinds.set(rest, rest.split('\n') as [string, string, string])
    const [variant, weights, purpose] = kinds.get(rest) as [string, string, string]
    found.set(Number(text.slice(0, space)), {
      variant,
      weights,
      purpose,
      exposed_at: Number(text.slice(space, end)),
    })
  }
  return found
}

/**
 * Reads the outcomes of the exposed people. Nothing is reused from an earlier analysis, because a late event, a
 * revocation or an erasure may have changed any outcome.
 */
export async function gatherOutcomes(
  scope: PopulationScope,
  experiment: Experiment,
): Promise<ExperimentOutcomes> {
  const { tx, bundle, now } = scope
  const { run, windowMs } = experiment
  const outcomes = new ExperimentOutcomes(bundle, experiment, now)
  const totals = [...outcomes.metrics, ...outcomes.guardrails].flatMap(({ outcome, before }) => [
    outcome,
    before,
  ])
  const events = await EventReader.open(tx, totals)
  for await (const people of peoplePages(scope, { needsConsentTimes: true })) {
    const rows = sql`experiment_exposures where run = ${run} and ${spanning(people)}`
    const exposures = await exposuresIn(tx, rows)
    const exposed = people.filter(({ key }) => exposures.has(key))
    const exposureOf = ({ key }: Person): Exposed => exposures.get(key) as Exposed
    const histories = await events.around(
      exposed,
      sql`select subject, exposed_at as time from ${rows}`,
      windowMs,
    )
    const remainders = await remaindersOf(tx, exposed, totals)
    for (const person of exposed) {
      const { key } = person
      outcomes.add(exposureOf(person), person, {
        history: histories.of(key),
        remainder: remainders.get(key),
      })
    }
  }
  return outcomes
}
