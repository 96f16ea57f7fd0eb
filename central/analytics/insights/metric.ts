import type { Bundle } from '../../../contracts/bundle.ts'
import type { Aggregate, Metric } from '../../../contracts/semantic/definitions.ts'
import { featuresOf } from '../../../contracts/semantic/features.ts'
import { inputsOf } from '../../../policy/term.ts'
import type { Json } from '../../../protocols/canonical.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { DAY } from '../../../protocols/time.ts'
import { EventReader } from '../../events/features/event-reader.ts'
import { featureReader } from '../../events/features/feature-reader.ts'
import { GlobalAggregate } from '../../events/features/global-aggregate.ts'
import { type PopulationScope, populationQuestion, remaindersOf } from '../../events/features/people-pages.ts'
import { type Contribution, contributionsTo } from '../../events/features/remainders.ts'
import { Contributions, headcount, roundAmount, share } from './disclosure.ts'
import { named, selectedPeople } from './population.ts'

export interface MetricQuestion {
  name: string
  cohort?: string | undefined
  /** A number of days can only shorten the metric's own window, because events outside it may be gone. */
  days?: number | undefined
}

export type MetricFigure = { metric: string } & (
  | { people: number | null; mean: number | null }
  | { people: number | null; share_true: number | null }
  | { value: Json; is_from_sample: boolean }
)

/** Indexes metrics by name and version, and the highest version also by its bare name. */
export function metricsByName({ metrics, globalMetrics }: Bundle): Map<string, Metric> {
  const all = [...metrics.values(), ...globalMetrics.values()].sort((a, b) => a.version - b.version)
  return new Map(all.flatMap((metric) => [metric.name, metric.key].map((name) => [name, metric] as const)))
}

/**
 * Returns where a window starts. A window given in days is computed from the stored events, so it cannot
 * reach past their retention either.
 */
function windowStart(
  { bundle, now }: PopulationScope,
  { key }: Metric,
  { windowMs = Infinity, events }: Aggregate,
  days?: number,
): number {
  const kept = events.map((name) => named('event', name, bundle.events).retentionDays)
  const most = Math.min(windowMs / DAY, ...kept)
  if (days !== undefined && days > most)
    throw new PulseError('window_too_long', `${key} looks back ${most} days at most`, 'usage')
  return now - (days === undefined ? windowMs : days * DAY)
}

function evaluated(metric: Metric, metrics: Metric[], read: (aggregate: Aggregate) => Json): Json {
  const layer = { metrics: new Map(metrics.map((each) => [each.key, each])), dimensions: new Map() }
  return featuresOf(layer, read, () => true).features[metric.key] ?? null
}

async function perSubject(
  scope: PopulationScope,
  metric: Metric,
  { cohort, days }: MetricQuestion,
): Promise<MetricFigure> {
  const { tx, now } = scope
  const { key, aggregate, purposes } = metric
  if (days !== undefined && !aggregate)
    throw new PulseError('no_window', `${key} is a formula, and takes no window`, 'usage')
  const contributions = new Contributions()
  let known = 0
  const count = (value: Json | undefined): void => {
    if (value === null || value === undefined) return
    known++
    contributions.add(Number(value))
  }
  const pages = selectedPeople(scope, { purposes, cohort })
  if (days === undefined || !aggregate) {
    const read = await featureReader(scope, [`subject.features.${key}`])
    for await (const people of pages) for (const { features } of await read(people)) count(features[key])
  } else {
    const from = windowStart(scope, metric, aggregate, days)
    const events = await EventReader.open(tx, [aggregate])
    for await (const people of pages) {
      const histories = await events.ofPage(people, from, now + DAY - 1)
      for (const person of people) {
        const total = new GlobalAggregate(metric, aggregate, from)
        total.add(contributionsTo(aggregate, { history: histories.of(person.key) }, from))
        count(evaluated(metric, [metric], () => total.read()))
      }
    }
  }
  const about = { metric: key, people: headcount(known) }
  if (metric.type.kind === 'boolean') return { ...about, share_true: share(contributions.people, known) }
  return { ...about, mean: contributions.mayShow ? roundAmount(contributions.total / known) : null }
}

/** Returns a global metric and the metrics that it reads, each after its own inputs. */
function lineageOf(metric: Metric, bundle: Bundle): Metric[] {
  const inputs = metric.formula ? inputsOf(metric.formula.term).map(({ name }) => name) : []
  const read = [...bundle.globalMetrics.values()].filter(
    (each) => each !== metric && inputs.includes(`subject.features.${each.key}`),
  )
  return [...new Set([...read.flatMap((each) => lineageOf(each, bundle)), metric])]
}

async function overall(
  scope: PopulationScope,
  metric: Metric,
  { cohort, days }: MetricQuestion,
): Promise<MetricFigure> {
  const { tx, bundle, now } = scope
  const lineage = lineageOf(metric, bundle)
  const parts = new Map<Aggregate, { total: GlobalAggregate; contributions: Contributions }>()
  for (const each of lineage) {
    const { aggregate } = each
    if (!aggregate) continue
    if (aggregate.spec.revealsOnePerson)
      throw new PulseError('one_person', `${each.key} is a ${aggregate.kind}, which is one person's value`)
    const total = new GlobalAggregate(each, aggregate, windowStart(scope, each, aggregate, days))
    parts.set(aggregate, { total, contributions: new Contributions() })
  }
  const from = Math.min(now, ...[...parts.values()].map(({ total }) => total.after))
  const events = await EventReader.open(tx, [...parts.keys()])
  for await (const people of selectedPeople(scope, { purposes: metric.purposes, cohort })) {
    const remainders = await remaindersOf(tx, people, days === undefined ? [...parts.keys()] : [])
    const histories = await events.ofPage(people, from, now + DAY - 1)
    for (const { key } of people) {
      const history = histories.of(key)
      for (const [aggregate, { total, contributions }] of parts) {
        const own = contributionsTo(aggregate, { history, remainder: remainders.get(key) }, total.after)
        total.add(own)
        const amount = ({ value, count }: Contribution): number =>
          aggregate.spec.input === 'occurrence' ? count : Math.abs(Number(value))
        if (aggregate.spec.input === 'digest') contributions.add(new Set(own.map(({ value }) => value)).size)
        else contributions.add(own.reduce((sum, each) => sum + amount(each), 0))
      }
    }
  }
  // A formula reads its inputs already rounded, so that it cannot reveal a small difference between them.
  const value = evaluated(metric, lineage, (aggregate) => {
    const part = parts.get(aggregate)
    const exact = part?.contributions.mayShow ? part.total.read() : null
    if (exact === null) return null
    const isCount = aggregate.spec.result === 'count'
    return roundAmount(isCount ? (headcount(Number(exact)) ?? 0) : Number(exact))
  })
  const all = [...parts.values()]
  const mayShow = all.every(({ contributions }) => contributions.mayShow)
  return {
    metric: metric.key,
    value: !mayShow ? null : typeof value === 'number' ? roundAmount(value) : value,
    is_from_sample: all.some(({ total }) => total.isEstimate || total.metric.isSampleOnly),
  }
}

/**
 * Computes a metric over everyone or a cohort, in a form that may be shown to someone who must learn nothing
 * about one person.
 */
export const METRIC_FIGURE = populationQuestion('metric', (scope, question: MetricQuestion) => {
  const metric = named('metric', question.name, metricsByName(scope.bundle))
  return (metric.isGlobal ? overall : perSubject)(scope, metric, question)
})
