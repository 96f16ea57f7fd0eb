import type { Rule, RuleSet } from '../policy/rule-set.ts'
import type { Id } from '../protocols/canonical.ts'
import type { Artifacts, Manifest } from '../protocols/manifest.ts'
import type { ActionType } from './actions/read.ts'
import type { ContractKind } from './documents/bundle-contents.ts'
import type { SourceNode } from './documents/source-node.ts'
import type { ContractMigration } from './evolution/migrations.ts'
import type { ExperimentLayer } from './experiments/read.ts'
import type { ExternalMapping } from './external/mapping.ts'
import type { Model } from './models/model.ts'
import type { ModelLayer } from './models/read.ts'
import type { Purpose } from './privacy/purposes.ts'
import type { Pattern } from './rules/patterns.ts'
import type { Schedule } from './rules/schedules.ts'
import type { SemanticLayer } from './semantic/read.ts'
import type { ProfileField } from './telemetry/profile.ts'
import type { EventType } from './telemetry/read.ts'
import type { Template } from './templates/template.ts'

/** The four contracts and the rules, checked against each other and compiled. A bundle is immutable. */
export interface Bundle extends SemanticLayer, ExperimentLayer, ModelLayer {
  /** The id of the manifest. */
  id: Id
  manifest: Manifest
  /** The manifest and every document, as they are published. */
  artifacts: Artifacts
  purposes: ReadonlyMap<string, Purpose>
  events: ReadonlyMap<string, EventType>
  /** The event types by their names and their aliases, which include the names that they are stored under. */
  eventsByEveryName: ReadonlyMap<string, EventType>
  droppedEvents: ReadonlySet<string>
  /** The personal values that templates may print. */
  profile: ReadonlyMap<string, ProfileField>
  external: ExternalMapping
  migrations: readonly ContractMigration[]
  /** The documents as they were written, so that a message can point to a position in them. */
  nodes: Record<ContractKind, SourceNode> & Record<'rules' | 'patterns' | 'guardrails', readonly SourceNode[]>
  actions: ReadonlyMap<string, ActionType>
  patterns: ReadonlyMap<string, Pattern>
  templates: ReadonlyMap<string, Template>
  /** The schedules, by the key that their rules have as `event`. */
  schedules: ReadonlyMap<string, Schedule>
  /** For each event type or schedule, the models that must be scored because its rules need them. */
  modelsByTrigger: ReadonlyMap<string, readonly Model[]>
  /** The rules that central runs, on events and on schedules. */
  rules: RuleSet
  edgeRules: RuleSet
  clientRules: RuleSet
}

/** Returns the rules of every runtime. */
export const rulesOf = ({ rules, edgeRules, clientRules }: Bundle): Rule[] =>
  [rules, edgeRules, clientRules].flatMap(({ all }) => all)
