import type { Rule, RuleSet } from '../../policy/rule-set.ts'
import type { Snapshot } from '../../policy/snapshot.ts'
import { operandsOf, type Term } from '../../policy/term.ts'
import type { Bundle } from '../bundle.ts'
import type { NeedsConsent } from '../semantic/definitions.ts'

// A decision's inputs are stored as long as the decision, so they hold only what the rules on its trigger read. That
// includes all of those rules and not only the winner, because a replay must find the same winner among them.

/** Lists what a term reads, with the names that a situation uses: `event.cents`, `consent.offers`, `issued.R0001`. */
function namesIn(term: Term): string[] {
  if (term.kind === 'input') return [term.name]
  const operands = operandsOf(term)
  const [rule] = term.kind === 'call' && term.name === 'rate_limit_hit' ? operands : []
  return rule?.kind === 'constant' ? [`issued.${rule.value}`] : operands.flatMap(namesIn)
}

export function namesReadBy({ condition, computed, variants, affinities, rankedBy }: Rule): string[] {
  return [
    ...[condition, ...computed.map(({ term }) => term)].flatMap(namesIn),
    ...(variants.length + affinities.length > 0 ? ['subject.archetype'] : []),
    ...(rankedBy ? [`ml.${rankedBy}`] : []),
  ]
}

/** For each part of a snapshot, the keys that are stored with a decision. */
type StoredKeys = Record<
  'fields' | 'features' | 'subject' | 'ml' | 'consent' | 'issued' | 'paused',
  string[]
> & {
  /** The purposes behind each feature, dimension and score, by its key. */
  purposes: Record<'features' | 'subject' | 'ml', [key: string, purposes: readonly string[]][]>
}

function findStoredKeys(bundle: Bundle, ruleSet: RuleSet, trigger: string): StoredKeys {
  const rules = ruleSet.all.filter(({ event }) => event === trigger)
  // A device has neither experiments nor models.
  const isCentral = rules.some(({ runtime }) => runtime === 'central')
  const models = (isCentral && bundle.modelsByTrigger.get(trigger)) || []
  const experiments = [...bundle.experiments.values()].filter(
    ({ events }) => isCentral && events.has(trigger),
  )
  const actions = rules.flatMap(({ action }) => bundle.actions.get(action) ?? [])
  const names = new Set([
    ...rules.flatMap(namesReadBy),
    ...models.flatMap(({ reads }) => reads),
    ...experiments.flatMap(({ population }) => population.terms.flatMap(namesIn)),
    ...actions.flatMap(({ keyReadsTimezone }) => (keyReadsTimezone ? 'subject.timezone' : [])),
  ])
  const under = (prefix: string): string[] =>
    [...names].flatMap((name) => (name.startsWith(prefix) ? name.slice(prefix.length) : []))
  const read = (prefix: string, all: Iterable<[string, NeedsConsent]>): StoredKeys['purposes']['ml'] =>
    [...all].flatMap(([key, { purposes }]) => (names.has(prefix + key) ? [[key, purposes]] : []))

  const baselines = models.flatMap(({ baselines = [] }) => [...baselines])
  for (const [key] of baselines) names.add(`subject.features.${key}`)
  const scores = bundle.scores.values().map(({ key, model }): [string, NeedsConsent] => [key, model])
  const purposes = {
    features: read('subject.features.', [...bundle.metrics, ...baselines]),
    subject: read('subject.', bundle.dimensions),
    ml: read('ml.', scores),
  }
  const neededPurposes = [
    ...under('consent.'),
    bundle.events.get(trigger)?.purpose,
    ...actions.map(({ requiresConsent }) => requiresConsent),
    ...experiments.map(({ split }) => split.purpose),
    ...Object.values(purposes).flatMap((each) => each.flatMap(([, behind]) => behind)),
  ]
  const keysOf = (part: keyof typeof purposes): string[] => purposes[part].map(([key]) => key)
  return {
    fields: under('event.'),
    features: keysOf('features'),
    subject: keysOf('subject'),
    ml: keysOf('ml'),
    consent: [...bundle.purposes.keys()].filter((name) => neededPurposes.includes(name)),
    issued: under('issued.'),
    paused: rules.map(({ id }) => id),
    purposes,
  }
}

const STORED_KEYS = new WeakMap<RuleSet, Map<string, StoredKeys>>()

function storedKeysOf(bundle: Bundle, rules: RuleSet, trigger: string): StoredKeys {
  const byTrigger = STORED_KEYS.get(rules) ?? new Map<string, StoredKeys>()
  if (!byTrigger.has(trigger))
    STORED_KEYS.set(rules, byTrigger.set(trigger, findStoredKeys(bundle, rules, trigger)))
  return byTrigger.get(trigger) as StoredKeys
}

/** The fields of an event type that stay in the inputs of the decisions that it triggers, on central or a device. */
export function fieldsKeptInDecisions(bundle: Bundle, event: string): string[] {
  const fields = [bundle.rules, bundle.clientRules].flatMap(
    (rules) => storedKeysOf(bundle, rules, event).fields,
  )
  return [...new Set(fields)].sort()
}

const VALUE_PARTS = ['features', 'subject', 'ml'] as const

function pick<T>(from: Record<string, T> | undefined, keys: readonly string[]): Record<string, T> {
  const picked: Record<string, T> = {}
  for (const key of keys) if (from && Object.hasOwn(from, key)) picked[key] = from[key] as T
  return picked
}

/**
 * Reduces a snapshot to what the rules on its trigger read. It also returns the purposes that the remaining values
 * depend on.
 */
export function narrowSnapshot(
  bundle: Bundle,
  rules: RuleSet,
  whole: Snapshot,
): { snapshot: Snapshot; purposes: string[] } {
  const { now, event, ml, experiments, paused, arithmetic } = whole
  const kept = storedKeysOf(bundle, rules, event.type)
  const snapshot: Snapshot = {
    now,
    event: { ...event, fields: pick(event.fields, kept.fields) },
    features: pick(whole.features, kept.features),
    subject: pick(whole.subject, kept.subject),
    consent: pick(whole.consent, kept.consent),
    issued: pick(whole.issued, kept.issued),
  }
  if (ml) snapshot.ml = pick(ml, kept.ml)
  if (paused) snapshot.paused = kept.paused.filter((id) => paused.includes(id))
  if (experiments) snapshot.experiments = experiments
  if (arithmetic) snapshot.arithmetic = arithmetic

  const purposes: string[] = []
  const add = (purpose: string | undefined): void => {
    if (purpose !== undefined && !purposes.includes(purpose)) purposes.push(purpose)
  }
  add(bundle.events.get(event.type)?.purpose)
  // An unknown value says nothing about the person, so it need not be erased when consent is revoked.
  for (const part of VALUE_PARTS)
    for (const [key, behind] of kept.purposes[part]) if (snapshot[part]?.[key] != null) behind.forEach(add)
  for (const [id, placement] of Object.entries(experiments ?? {}))
    if (!('left_out' in placement)) add(bundle.experiments.get(id)?.split.purpose)
  return { snapshot, purposes }
}
