import type { Bundle } from '../bundle.ts'
import { diffExperiments } from '../experiments/changes.ts'
import { diffModels } from '../models/changes.ts'
import { diffActions } from './action-changes.ts'
import { type BundleChange, type ChangeClass, ChangeRecorder, CLASSES } from './change.ts'
import { diffEvents, diffStoredFields } from './event-changes.ts'
import { diffProfile } from './profile-changes.ts'
import { diffPurposes } from './purpose-changes.ts'
import { diffRules } from './rule-changes.ts'
import { diffCohortSyncs, diffCohorts, diffDimensions, diffMetrics } from './semantic-changes.ts'
import { diffGuardrails, diffTemplates } from './template-changes.ts'

export interface Diff {
  /** The class of the most severe change. */
  class: ChangeClass | 'none'
  changes: BundleChange[]
}

type Comparison = (old: Bundle, next: Bundle, recorder: ChangeRecorder) => void

const ALL_COMPARISONS = [
  diffPurposes,
  diffEvents,
  diffProfile,
  diffMigrations,
  diffDimensions,
  diffMetrics,
  diffCohorts,
  diffCohortSyncs,
  diffActions,
  diffRules,
  diffExperiments,
  diffModels,
  diffGuardrails,
  diffTemplates,
]

function changesBy(comparisons: Comparison[], old: Bundle, next: Bundle): BundleChange[] {
  const changes: BundleChange[] = []
  const recorder = new ChangeRecorder(changes, 'the bundle', next.nodes.telemetry)
  for (const compare of comparisons) compare(old, next, recorder)
  if (changes.length === 0 && old.id !== next.id)
    recorder.allow('additive', 'reworded', 'changes in nothing that senders, metrics or rules depend on')
  return changes
}

/**
 * The diff for a bundle that has no predecessor. It lists the syncs, models and templates, which the signers still have to
 * approve.
 */
export function diffFromNothing(bundle: Bundle): Diff {
  const changes: BundleChange[] = []
  const recorder = new ChangeRecorder(changes, 'the bundle', bundle.nodes.telemetry)
  diffCohortSyncs({ cohorts: new Map() }, bundle, recorder)
  diffModels({ models: new Map() }, bundle, recorder)
  diffTemplates({ templates: new Map() }, bundle, recorder)
  return { class: changes.length > 0 ? 'additive' : 'none', changes }
}

export const refusalsIn = ({ changes }: Diff): BundleChange[] =>
  changes.filter(({ verdict }) => verdict === 'refused')

/**
 * Classifies each change by the bundles' content, never by a version string. The `older` bundles are still in their
 * grace window, and add only the changes that would break their senders. The `abandoned` bundles were rolled back,
 * and add only the changes that would misread their stored events.
 */
export function diffBundles(
  old: Bundle,
  next: Bundle,
  older: readonly Bundle[] = [],
  abandoned: readonly Bundle[] = [],
): Diff {
  const changes = changesBy(ALL_COMPARISONS, old, next)
  const addRefusals = (compare: Comparison, version: Bundle, which: string, otherwise: string): void => {
    for (const change of changesBy([compare], version, next)) {
      const isKnown = changes.some(({ verdict, name }) => verdict === 'refused' && name === change.name)
      if (change.verdict !== 'refused' || isKnown) continue
      changes.push({
        ...change,
        message: `${change.message}, as seen from ${version.id}, ${which}`,
        suggestion: `${change.suggestion}${otherwise}`,
      })
    }
  }
  for (const version of abandoned)
    addRefusals(diffStoredFields, version, 'which was rolled back but whose events are stored', '')
  for (const version of older)
    addRefusals(
      diffEvents,
      version,
      'which is still in its grace window',
      '; or close that window with --grace-days 0',
    )
  return { class: CLASSES.findLast((kind) => changes.some((each) => each.class === kind)) ?? 'none', changes }
}

/** A migration stays in later bundles, so the contracts that it names are checked only when it is new. */
function diffMigrations(old: Bundle, next: Bundle, recorder: ChangeRecorder): void {
  for (const { id, from, to, node } of next.migrations) {
    if (old.migrations.some((earlier) => earlier.id === id)) continue
    const refuse = (key: string, given: string, wanted: string): void =>
      recorder
        .about('a migration', node.at(key))
        .refuse(
          'breaking',
          'wrong_migration',
          `was written for the ${key} ${given}`,
          `check its steps, then write ${wanted} or leave the key out`,
        )
    if (from && from !== old.id && from !== old.manifest.telemetry)
      refuse('from_contract', from, old.manifest.telemetry)
    if (to && to !== next.manifest.telemetry) refuse('to_contract', to, next.manifest.telemetry)
  }
}
