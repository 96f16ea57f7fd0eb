import { inputsOf, type Term } from '../../policy/term.ts'
import { DAY } from '../../protocols/time.ts'
import type { Bundle } from '../bundle.ts'
import type { SourceNode } from '../documents/source-node.ts'
import type { Aggregate, Metric } from '../semantic/definitions.ts'
import { nodeOfMetric } from '../semantic/event-readers.ts'
import type { ChangeRecorder } from './change.ts'
import { digest, outlineOf } from './fingerprints.ts'

/** Returns a hash of what each metric computes, which does not depend on its name or on the names of its inputs. */
function meaningsOf({ metrics, globalMetrics, dimensions }: Bundle): Map<string, string> {
  const inputs = new Map(
    [...dimensions.values()].map(({ name, aggregate }) => [`subject.${name}`, aggregate.meaning]),
  )
  const meanings = new Map<string, string>()
  for (const { key, isGlobal, isSampleOnly, aggregate, formula, onDevice } of [
    ...metrics.values(),
    ...globalMetrics.values(),
  ]) {
    const outline = formula && outlineOf(formula.term, (input) => inputs.get(input))
    const meaning = digest([isGlobal, isSampleOnly, aggregate?.meaning ?? onDevice?.fingerprint, outline])
    meanings.set(key, meaning)
    inputs.set(`subject.features.${key}`, meaning)
  }
  return meanings
}

/**
 * Returns the part of a message that says how far back a new definition counts. It cannot count events that expired
 * before it came into force.
 */
function describeReach(aggregate: Aggregate | undefined, old: Bundle): string {
  const kept = (aggregate?.storedEvents ?? []).flatMap(
    (type) => old.eventsByEveryName.get(type)?.retentionDays ?? [],
  )
  const days = Math.min(...kept)
  return days * DAY < (aggregate?.windowMs ?? Infinity)
    ? `, and counts from ${days} days before it takes effect, since earlier events have been deleted`
    : ''
}

const metricsOf = ({ metrics, globalMetrics }: Bundle): Map<string, Metric> =>
  new Map([...metrics, ...globalMetrics])

/**
 * Compares the metrics. A running total is identified by what it computes, so a metric needs no alias to be renamed.
 */
export function diffMetrics(old: Bundle, next: Bundle, recorder: ChangeRecorder): void {
  const about = (metric: Metric): ChangeRecorder =>
    recorder.about(`metric ${metric.key}`, nodeOfMetric(next, metric))
  const [before, after] = [metricsOf(old), metricsOf(next)]
  const [oldMeanings, newMeanings] = [meaningsOf(old), meaningsOf(next)]
  const gone = new Set([...before.values()].filter(({ key }) => !after.has(key)))

  for (const metric of after.values()) {
    const { key, name, version, formula, aggregate } = metric
    const own = about(metric)
    const earlier =
      before.get(key) ?? [...gone].find((each) => oldMeanings.get(each.key) === newMeanings.get(key))
    if (!earlier) {
      const isKnown = [...before.values()].some((each) => each.aggregate?.meaning === aggregate?.meaning)
      own.allow('additive', 'added', `is new${isKnown ? '' : describeReach(aggregate, old)}`)
      continue
    }
    if (gone.delete(earlier))
      own.allow('rename', 'renamed', `is the new name of ${earlier.key}, and keeps its values`)
    own.reviewMeaning(nodeOfMetric(old, earlier))
    own.reviewKeys('semantic', nodeOfMetric(old, earlier), ['consent_required'])
    if (metric.onDevice && earlier.onDevice && metric.onDevice.cost !== earlier.onDevice.cost)
      own.review('semantic', 'epsilon_changed', 'is reported with another epsilon, and so with other noise')
    if (oldMeanings.get(earlier.key) === newMeanings.get(key)) continue
    if (!aggregate && formula && formula.source === earlier.formula?.source)
      own.review('semantic', 'input_changed', 'has the same formula, but what that reads has changed')
    else {
      const highest = Math.max(
        version,
        ...[...before.values()].map((each) => (each.name === name ? each.version : 0)),
      )
      const remedy = `write "version: ${highest + 1}"`
      own.refuse('semantic', 'version_reused', 'computes something else under the same version', remedy)
    }
  }
  for (const metric of gone) about(metric).allow('breaking', 'removed', 'is removed, and no rule reads it')
}

export function diffDimensions(old: Bundle, next: Bundle, recorder: ChangeRecorder): void {
  const nodeIn = ({ nodes }: Bundle, name: string): SourceNode => nodes.semantic.at('dimensions').at(name)
  const about = (name: string): ChangeRecorder => recorder.about(`dimension ${name}`, nodeIn(next, name))
  for (const { name, aggregate } of next.dimensions.values()) {
    const [own, earlier] = [about(name), old.dimensions.get(name)]
    if (!earlier) own.allow('additive', 'added', `is new${describeReach(aggregate, old)}`)
    else {
      own.reviewKeys('semantic', nodeIn(old, name), ['description', 'type', 'consent_required'])
      if (earlier.aggregate.meaning !== aggregate.meaning)
        own.review('semantic', 'definition_changed', `is set in another way${describeReach(aggregate, old)}`)
    }
  }
  for (const name of old.dimensions.keys())
    if (!next.dimensions.has(name))
      about(name).allow('breaking', 'removed', 'is removed, and no rule reads it')
}

const metricsIn = (terms: readonly Term[]): string[] =>
  terms.flatMap(inputsOf).flatMap(({ name }) => /^subject\.features\.(.+)/.exec(name)?.[1] ?? [])

/**
 * Compares which metrics two versions of an expression read. A metric's name without a version means its newest
 * version, so this can change while the text stays the same.
 */
export function diffMetricsRead(old: readonly Term[], next: readonly Term[], recorder: ChangeRecorder): void {
  const before = metricsIn(old)
  for (const key of new Set(metricsIn(next))) {
    const earlier = before.find((each) => each.split('@')[0] === key.split('@')[0])
    if (earlier && !before.includes(key))
      recorder.review('semantic', 'input_changed', `read the metric ${earlier}, and now reads ${key}`)
  }
}

export function diffCohorts(old: Bundle, next: Bundle, recorder: ChangeRecorder): void {
  const nodeIn = ({ nodes }: Bundle, name: string): SourceNode => nodes.semantic.at('cohorts').at(name)
  for (const name of new Set([...next.cohorts.keys(), ...old.cohorts.keys()])) {
    const [own, oldNode] = [recorder.about(`cohort ${name}`, nodeIn(next, name)), nodeIn(old, name)]
    const [before, after] = [old.cohorts.get(name), next.cohorts.get(name)]
    if (!before) own.allow('additive', 'added', 'is new')
    else if (!after) own.allow('breaking', 'removed', 'is removed, and no rule reads it')
    else {
      own.reviewKeys('semantic', oldNode, ['description', 'definition', ...(before.sync ? ['sync'] : [])])
      diffMetricsRead([before.definition.term], [after.definition.term], own)
    }
  }
}

/** Asks the signers to review each cohort whose members begin to leave Pulse. */
export function diffCohortSyncs(old: Pick<Bundle, 'cohorts'>, next: Bundle, recorder: ChangeRecorder): void {
  for (const { name, sync } of next.cohorts.values()) {
    if (!sync || old.cohorts.get(name)?.sync) continue
    recorder
      .about(`cohort ${name}`, next.nodes.semantic.at('cohorts').at(name).at('sync'))
      .review('additive', 'synced', `is sent to a webhook, with each member who consents to ${sync.purpose}`)
  }
}
