import type { Rule } from '../policy/rule-set.ts'
import type { Snapshot } from '../policy/snapshot.ts'
import { inputsOf } from '../policy/term.ts'
import type { Json } from '../protocols/canonical.ts'
import type { Bundle } from './bundle.ts'
import type { Dimension, Metric } from './definitions.ts'
import type { EventType } from './telemetry.ts'

// What client rules read. Central tells a device no more than this, and a device tells central no more.

const FEATURE = 'subject.features.'
/** An idempotency key may count the days of the person's own calendar. */
const TIMEZONE = 'subject.timezone'

function namesReadBy(rules: readonly Rule[]): Set<string> {
  return new Set(
    rules.flatMap(({ condition, computed, variants, affinities }) => [
      ...[condition, ...computed.map(({ term }) => term)].flatMap(inputsOf).map(({ name }) => name),
      ...(variants.length + affinities.length > 0 ? ['subject.archetype'] : []),
    ]),
  )
}

export interface Reads {
  metrics: Metric[]
  dimensions: Dimension[]
}

function definitionsOf(names: ReadonlySet<string>, { metrics, dimensions }: Bundle): Reads {
  return {
    metrics: [...metrics.values()].filter(({ key }) => names.has(FEATURE + key)),
    dimensions: [...dimensions.values()].filter(({ name }) => names.has(`subject.${name}`)),
  }
}

const READS = new WeakMap<Bundle, Reads>()

/** With what their formulas read, so that a device can work those out again. */
export function clientReads(bundle: Bundle): Reads {
  let reads = READS.get(bundle)
  if (!reads) {
    const names = namesReadBy(bundle.clientRules.all)
    if (bundle.clientRules.all.length > 0) names.add(TIMEZONE)
    for (const name of names) {
      const formula = bundle.metrics.get(name.slice(FEATURE.length))?.formula
      for (const input of formula ? inputsOf(formula.term) : []) names.add(input.name)
    }
    reads = definitionsOf(names, bundle)
    READS.set(bundle, reads)
  }
  return reads
}

const pick = <T>(from: Record<string, T> | undefined, names: string[]): Record<string, T> =>
  Object.fromEntries(names.flatMap((name) => (from?.[name] == null ? [] : [[name, from[name]]])))

/** A snapshot cut down to what the client rules on its event read, with the purposes behind what is left. */
export function narrowed(bundle: Bundle, whole: Snapshot): { snapshot: Snapshot; purposes: string[] } {
  const { type, emitted_at, fields } = whole.event
  const event = bundle.events.get(type) as EventType
  const rules = bundle.clientRules.all.filter((rule) => rule.event === type)
  const names = namesReadBy(rules)
  const { metrics, dimensions } = definitionsOf(names.add(TIMEZONE), bundle)
  const read = Object.entries(event.readable(fields)).filter(([name]) => names.has(`event.${name}`))
  const keys = metrics.map(({ key }) => key)
  const dimensionNames = dimensions.map(({ name }) => name)
  const ruleIds = [...bundle.clientRules.all, ...bundle.rules.all].map(({ id }) => id)
  const snapshot = {
    now: whole.now,
    event: { type, emitted_at, fields: Object.fromEntries(read) },
    features: pick<Json>(whole.features, keys),
    subject: pick<Json>(whole.subject, dimensionNames),
    consent: pick(whole.consent, [...bundle.purposes.keys()]),
    issued: pick(whole.issued, ruleIds),
    paused: rules.map(({ id }) => id).filter((id) => whole.paused?.includes(id)),
  }
  const known = [
    ...metrics.filter(({ key }) => key in snapshot.features),
    ...dimensions.filter(({ name }) => name in snapshot.subject),
  ]
  return { snapshot, purposes: [...new Set([event.purpose, ...known.flatMap((each) => each.purposes)])] }
}

/** The keys of the noisy features that a rule reads. */
export function noisyInputsOf(rule: Rule, bundle: Bundle): string[] {
  return definitionsOf(namesReadBy([rule]), bundle).metrics.flatMap(({ key, isNoisy }) =>
    isNoisy ? key : [],
  )
}
