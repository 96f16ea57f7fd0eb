import { compileRules, type RuleSet, type Runtime } from '../policy/rule-set.ts'
import { fromUtf8 } from '../protocols/bytes.ts'
import { canonicalBytes, type Id, idOfBytes } from '../protocols/canonical.ts'
import { messageOf } from '../protocols/errors.ts'
import {
  type Artifacts,
  MAX_BUNDLE_ARTIFACTS,
  MAX_BUNDLE_BYTES,
  Manifest,
  partsOf,
} from '../protocols/manifest.ts'
import { parseJson } from '../protocols/parse.ts'
import { readActions } from './actions/read.ts'
import type { Bundle } from './bundle.ts'
import {
  type BundleContents,
  type BundleDocument,
  type ContractKind,
  readContents,
  WHOLE_BUNDLE,
} from './documents/bundle-contents.ts'
import { ContractError, type Diagnostic, fileDiagnostic } from './documents/diagnostics.ts'
import { SourceNode } from './documents/source-node.ts'
import { byEveryName } from './evolution/aliases.ts'
import { readMigrations } from './evolution/migrations.ts'
import { readExperiments } from './experiments/read.ts'
import { readExternalMapping } from './external/mapping.ts'
import { rankRules } from './models/ranking.ts'
import { modelsByTrigger, readModels } from './models/read.ts'
import { readPurposes } from './privacy/purposes.ts'
import { readPatterns } from './rules/patterns.ts'
import { readRules } from './rules/read.ts'
import { readSemantic } from './semantic/read.ts'
import { readProfile } from './telemetry/profile.ts'
import { readTelemetry } from './telemetry/read.ts'
import { readTemplates } from './templates/read.ts'
import { checkUses } from './templates/uses.ts'

/** Compiles a map of path to text, or throws a `ContractError` with all of its mistakes. */
export function compileBundle(files: ReadonlyMap<string, string>): Bundle {
  if (files.size >= MAX_BUNDLE_ARTIFACTS) {
    throw bundleError(WHOLE_BUNDLE, 'limit', `a bundle has at most ${MAX_BUNDLE_ARTIFACTS - 1} files`)
  }
  const diagnostics: Diagnostic[] = []
  const contents = readContents(files, diagnostics)
  const contract = (kind: ContractKind): SourceNode =>
    contents.contracts.get(kind)?.node ?? SourceNode.MISSING

  const purposes = readPurposes(contract('purposes'))
  const { migrations, steps } = readMigrations(contents.migrations)
  const { events, droppedEvents, derivedFeatures } = readTelemetry(contract('telemetry'), purposes, steps)
  const profile = readProfile(contract('telemetry').at('profile'), purposes)
  const { layer, names } = readSemantic(contract('semantic'), { purposes, events })
  for (const feature of derivedFeatures) feature.resolve(names.metrics)
  const actions = readActions(contract('action'), purposes)
  const patterns = readPatterns(contents, actions, names.dimensions)
  const modelLayer = readModels(contents, names, layer)
  const { rules, schedules } = readRules(contents, { ...names, actions, patterns, scores: modelLayer.scores })
  rankRules(contents, modelLayer.models.values(), rules, actions)
  const templates = readTemplates(contents, { ...names, actions, patterns, profile })
  checkUses(contents, rules, templates, patterns)
  const { rules: rulesWithArms, ...experimentLayer } = readExperiments(
    contents,
    { ...names, byKey: layer.metrics, actions },
    rules,
  )
  const declared = {
    purposes: byName(purposes.values()),
    events: byName(events.values()),
    eventsByEveryName: byEveryName(events.values()),
    profile: byName(profile.values()),
    actions: byName(actions.values()),
  }
  const external = readExternalMapping(declared, contract('telemetry'), contract('purposes'))
  if (diagnostics.length > 0) throw new ContractError(diagnostics)

  const rulesOn = (runtime: Runtime): RuleSet =>
    compileRules(rulesWithArms.filter((rule) => rule.runtime === runtime))
  return {
    ...pack(contents),
    ...declared,
    external,
    ...layer,
    ...experimentLayer,
    ...modelLayer,
    aggregates: [...layer.aggregates, ...modelLayer.baselines.values()],
    modelsByTrigger: modelsByTrigger(rules, modelLayer),
    droppedEvents,
    migrations,
    nodes: {
      telemetry: contract('telemetry'),
      semantic: contract('semantic'),
      action: contract('action'),
      purposes: contract('purposes'),
      rules: contents.rules.map(({ node }) => node.at('rule')),
      patterns: contents.patterns.map(({ node }) => node.at('pattern')),
      guardrails: contents.guardrails.map(({ node }) => node.at('guardrail')),
    },
    patterns: new Map(patterns.values().map((pattern) => [pattern.id, pattern])),
    templates: new Map(templates.values().map((template) => [template.id, template])),
    schedules,
    rules: rulesOn('central'),
    edgeRules: rulesOn('edge'),
    clientRules: rulesOn('client'),
  }
}

/**
 * Compiles a published bundle. Canonical JSON is valid YAML, so a published bundle goes through the same checks as
 * its source files.
 */
export function loadBundle(id: Id, artifacts: Artifacts): Bundle {
  const read = <T>(part: Id, decode: (bytes: Uint8Array) => T): T => {
    const bytes = artifacts.get(part)
    if (!bytes) throw bundleError(part, 'missing_artifact', 'this part of the bundle is missing')
    if (idOfBytes(bytes) !== part) throw bundleError(part, 'wrong_id', 'these bytes do not have this id')
    try {
      return decode(bytes)
    } catch (error) {
      throw bundleError(part, 'malformed', messageOf(error))
    }
  }
  const manifest = read(id, (bytes) => parseJson(Manifest, bytes, 'the manifest'))
  const bundle = compileBundle(new Map(partsOf(manifest).map((part) => [part, read(part, fromUtf8)])))
  if (bundle.id !== id)
    throw bundleError(
      id,
      'wrong_id',
      `the bundle is not in canonical form; in that form its id would be ${bundle.id}`,
    )
  return bundle
}

function pack({
  contracts,
  isComplete: _,
  ...lists
}: BundleContents): Pick<Bundle, 'id' | 'manifest' | 'artifacts'> {
  const filled = Object.entries(lists).filter(([, entries]) => entries.length > 0)
  const idOfContract = (kind: ContractKind): Id => (contracts.get(kind) as BundleDocument).id
  const manifest: Manifest = {
    type: 'bundle',
    version: 1,
    telemetry: idOfContract('telemetry'),
    action: idOfContract('action'),
    semantic: idOfContract('semantic'),
    purposes: idOfContract('purposes'),
    rules: [],
    ...Object.fromEntries(filled.map(([list, entries]) => [list, entries.map(({ id }) => id).sort()])),
  }
  const canonical = canonicalBytes(manifest)
  const id = idOfBytes(canonical)
  const parts = [{ id, canonical }, ...contracts.values(), ...Object.values(lists).flat()]
  const size = parts.reduce((sum, part) => sum + part.canonical.length, 0)
  if (size > MAX_BUNDLE_BYTES) {
    throw bundleError(
      WHOLE_BUNDLE,
      'limit',
      `the bundle has ${size} bytes, and the limit is ${MAX_BUNDLE_BYTES}`,
    )
  }
  return { id, manifest, artifacts: new Map(parts.map((part) => [part.id, part.canonical])) }
}

function byName<T extends { name: string }>(definitions: readonly T[]): Map<string, T> {
  return new Map(definitions.map((definition) => [definition.name, definition]))
}

function bundleError(file: string, code: string, message: string): ContractError {
  return new ContractError([fileDiagnostic(file, code, message)])
}
