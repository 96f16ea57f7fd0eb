import type { Catalog, ReportProblem } from '../../policy/catalog.ts'
import type { Condition, ParsedExpression } from '../../policy/rule-set.ts'
import type { Snapshot } from '../../policy/snapshot.ts'
import type { NumberRange } from '../../policy/term.ts'
import type { KnownValue, Type } from '../../policy/types.ts'
import type { Json } from '../../protocols/canonical.ts'
import type { Purpose } from '../privacy/purposes.ts'
import type { Schedule } from '../rules/schedules.ts'
import type { Field } from '../telemetry/fields.ts'
import type { EventType } from '../telemetry/read.ts'
import type { FieldType } from '../telemetry/scalar-types.ts'
import type { AggregateKind, AggregateKindSpec } from './aggregate-kinds.ts'

// What the semantic contract defines, as data.

export interface ObservedEvent {
  type: string
  emittedAt: number
  fields: Record<string, Json>
}

export interface AggregateSource {
  event: string
  field: Field | undefined
  filter: Condition
  /** The constant that the event sets a dimension to, if the source has no field. */
  value: Json | undefined
}

/**
 * A value that is unknown unless the subject consents to all of its purposes. Those include the purposes of
 * everything that it reads.
 */
export interface NeedsConsent {
  purposes: readonly string[]
}

/** A value accumulated over events, such as a count. It is what central stores for a metric or a dimension. */
export interface Aggregate extends NeedsConsent {
  kind: AggregateKind
  /** How aggregates of this kind behave. */
  spec: AggregateKindSpec
  sources: readonly AggregateSource[]
  events: readonly string[]
  /** The same events, by the names that they are stored under. */
  storedEvents: readonly string[]
  windowMs: number | undefined
  /** Events before this time do not count. */
  availableFrom: number | undefined
  hasFloats: boolean
  /** A hash of the definition. It does not change with a name, a type, a purpose or a migration. */
  meaning: string
  /** A hash that changes whenever the value could change, but not when a name or the description does. */
  fingerprint: string
  /**
   * Returns what a stored event contributes, or `undefined` if it does not count. For `distinct` the contribution is
   * a digest.
   */
  observe(event: ObservedEvent): KnownValue | undefined
}

/** How a device calculates a metric for each period, and how much noise it adds before it reports the value. */
export interface OnDeviceSettings {
  aggregate: Aggregate
  /** The only purpose that the metric needs, because its events do not have to leave the device. */
  purpose: string
  periodMs: number
  min: number
  max: number
  /** The ε of one report, in thousandths. */
  cost: number
  /** A hash of all the settings above except the cost. */
  fingerprint: string
}

export interface Metric extends NeedsConsent {
  name: string
  /** Name and version: `spend_cents@v1`. */
  key: string
  version: number
  type: Type
  range: NumberRange | undefined
  isGlobal: boolean
  /** The metric is global and describes only the sample, without being scaled up to everyone. */
  isSampleOnly: boolean
  aggregate: Aggregate | undefined
  /**
   * If this is set, central has neither an aggregate nor a formula for the metric, and knows only what devices
   * report.
   */
  onDevice?: OnDeviceSettings | undefined
  /** The metric is reported with noise, or computed from a metric that is. */
  isNoisy?: boolean
  /**
   * The metric's formula, or its aggregation if that is more than a single call. Such an aggregation reads the
   * aggregate's value under `key`.
   */
  formula: (ParsedExpression & { evaluate(snapshot: Snapshot): Json }) | undefined
  /** The metric's entry as it is written in the contract. */
  declared: Json
}

export interface Dimension extends NeedsConsent {
  name: string
  type: FieldType
  aggregate: Aggregate
  declared: Json
}

/** Lets central tell a webhook who enters and leaves a cohort, among those who consent to the purpose. */
export interface CohortSync {
  purpose: string
  schedule: Schedule
}

export interface Cohort {
  name: string
  definition: Condition
  sync?: CohortSync | undefined
  declared: Json
}

/** The names that the contracts offer to expressions. */
export interface ContractNames {
  purposes: Catalog<Purpose>
  events: Catalog<EventType>
  /** The fields that set the archetype, each as `<event type>.<field>`. Nothing else may read them. */
  archetypeFields: Set<string>
  dimensions: Catalog<Dimension>
  /**
   * Each metric's versions, by name. A version is compiled when it is first asked for, so that formulas can be
   * written in any order.
   */
  metrics: Catalog<Map<number, (report: ReportProblem) => Metric | undefined>>
  cohorts: Catalog<Cohort>
}
