import type { RuleSet } from '../policy/rule-set.ts'
import type { Id } from '../protocols/canonical.ts'
import type { Artifacts, Manifest } from '../protocols/manifest.ts'
import type { ActionType } from './actions.ts'
import type { Purpose } from './purposes.ts'
import type { Metric } from './semantic.ts'
import type { EventType } from './telemetry.ts'

/** The four contracts and the rules, checked against each other and compiled. It never changes. */
export interface Bundle {
  /** The id of the manifest. */
  id: Id
  manifest: Manifest
  /** The manifest and every document, as they are published. */
  artifacts: Artifacts
  purposes: ReadonlyMap<string, Purpose>
  events: ReadonlyMap<string, EventType>
  /** By key: `spend_cents@v1`. */
  metrics: ReadonlyMap<string, Metric>
  actions: ReadonlyMap<string, ActionType>
  rules: RuleSet
}
