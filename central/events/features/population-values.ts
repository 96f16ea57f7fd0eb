import type { Aggregate } from '../../../contracts/semantic/definitions.ts'
import { featuresOf } from '../../../contracts/semantic/features.ts'
import { inputsOf } from '../../../policy/term.ts'
import type { CohortSize, GlobalValue } from '../../../protocols/admin/events.ts'
import { countsFrom } from './coverage.ts'
import { scanEvents } from './event-scan.ts'
import { membershipReader } from './feature-reader.ts'
import { GlobalAggregate } from './global-aggregate.ts'
import {
  consents,
  highestKey,
  type PopulationScope,
  peopleBetween,
  peoplePages,
  populationQuestion,
  remaindersOf,
} from './people-pages.ts'
import { type Contribution, contributionsTo } from './remainders.ts'

// Figures about the whole population are computed on request. They cost ingest nothing, and a revocation has
// nothing to undo.

const PEOPLE_AT_ONCE = 2000

/** Feeds a global aggregate with contributions that come in no order of people. It holds a few bytes for each person. */
class Tally {
  /** By key, 1 for each person who consents to the metric. */
  readonly isCounted: Uint8Array
  /** By key, the highest sample rate so far, if the aggregate counts people. */
  readonly #rates: Float64Array

  constructor(
    readonly total: GlobalAggregate,
    highest: number,
  ) {
    this.isCounted = new Uint8Array(highest + 1)
    this.#rates = new Float64Array(total.countsSubjects ? highest + 1 : 0)
  }

  add(key: number, contributions: readonly Contribution[]): void {
    const rate = this.total.addSome(contributions)
    if (rate > 0) this.#rates[key] = Math.max(this.#rates[key] as number, rate)
  }

  finish(): void {
    for (const rate of this.#rates) this.total.addSubject(rate)
  }
}

async function addEveryone(
  { tx, bundle, progress }: PopulationScope,
  totals: GlobalAggregate[],
): Promise<void> {
  const highest = await highestKey(tx)
  const tallies = totals.map((total) => new Tally(total, highest))
  const aggregates = totals.map(({ aggregate }) => aggregate)
  for (let after = 0; after < highest; after += PEOPLE_AT_ONCE) {
    progress(after, highest, 'reading people')
    const people = await peopleBetween({ tx, bundle }, [after, after + PEOPLE_AT_ONCE])
    const remainders = await remaindersOf(tx, people, aggregates)
    for (const tally of tallies) {
      const { metric, aggregate, after: edge } = tally.total
      for (const person of people)
        if (consents(bundle, person, metric.purposes)) tally.isCounted[person.key] = 1
      for (const [key, remainder] of remainders)
        if (tally.isCounted[key]) tally.add(key, contributionsTo(aggregate, { history: [], remainder }, edge))
    }
  }

  await scanEvents(
    tx,
    totals,
    (key, event) => {
      const { emittedAt: time, sample } = event
      for (const tally of tallies) {
        const { aggregate, after } = tally.total
        const value = time > after && tally.isCounted[key] ? aggregate.observe(event) : undefined
        if (value !== undefined) tally.add(key, [{ value, count: 1, time, arrival: 0, sample }])
      }
    },
    (done, total) => progress(done, total, 'reading events'),
  )
  for (const tally of tallies) tally.finish()
}

async function globalValues(scope: PopulationScope): Promise<GlobalValue[]> {
  const { tx, bundle, now } = scope
  const totals = new Map<Aggregate, GlobalAggregate>()
  for (const metric of bundle.globalMetrics.values()) {
    const { aggregate } = metric
    if (aggregate)
      totals.set(aggregate, new GlobalAggregate(metric, aggregate, now - (aggregate.windowMs ?? Infinity)))
  }
  if (totals.size > 0) await addEveryone(scope, [...totals.values()])

  const layer = { metrics: bundle.globalMetrics, dimensions: new Map() }
  const { features } = featuresOf(
    layer,
    (aggregate) => totals.get(aggregate)?.read() ?? null,
    () => true,
  )
  const values = new Map<string, GlobalValue>()
  const starts = await countsFrom(tx, bundle, now)
  for (const { key, aggregate, formula, isSampleOnly } of bundle.globalMetrics.values()) {
    const bases = formula ? inputsOf(formula.term).map(({ name }) => values.get(name)?.basis) : []
    if (aggregate && totals.get(aggregate)?.isEstimate) bases.push('estimate')
    if (isSampleOnly) bases.push('sample')
    const basis = (['sample', 'estimate'] as const).find((each) => bases.includes(each)) ?? 'exact'
    values.set(`subject.features.${key}`, {
      metric: key,
      value: features[key] ?? null,
      basis,
      counts_from: starts[key],
    })
  }
  return [...values.values()].sort((a, b) => (a.metric < b.metric ? -1 : 1))
}

async function cohortSizes(scope: PopulationScope): Promise<CohortSize[]> {
  const cohorts = [...scope.bundle.cohorts.values()]
  if (cohorts.length === 0) return []
  const sizes = cohorts.map(({ name }) => ({ cohort: name, members: 0, unknown: 0 }))
  const membershipsOf = await membershipReader(scope, cohorts)
  for await (const people of peoplePages(scope)) {
    const memberships = await membershipsOf(people)
    for (const [index, size] of sizes.entries()) {
      for (const isMember of memberships[index] ?? []) {
        if (isMember === undefined) size.unknown++
        else if (isMember) size.members++
      }
    }
  }
  return sizes
}

export const GLOBAL_VALUES = populationQuestion<null, GlobalValue[]>('global values', globalValues)
export const COHORT_SIZES = populationQuestion<null, CohortSize[]>('cohort sizes', cohortSizes)
