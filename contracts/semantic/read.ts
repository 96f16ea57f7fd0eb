import * as z from 'zod'
import { Catalog, type ReportProblem } from '../../policy/catalog.ts'
import { isMapping, type SourceNode } from '../documents/source-node.ts'
import { DottedName, FreeText, HEADER, Mapping, Name } from '../documents/value-schemas.ts'
import { readCondition } from '../rules/conditions.ts'
import { subjectScope } from '../rules/namespaces.ts'
import { readCohortSync } from './cohort-sync.ts'
import type { Aggregate, Cohort, ContractNames, Dimension, Metric } from './definitions.ts'
import { readDimensions } from './dimensions.ts'
import { type DefinitionOf, readMetric } from './metrics.ts'
import { refuseOverspending } from './on-device.ts'

export const MAX_FORMULA_DEPTH = 16

export interface SemanticLayer {
  /**
   * The metrics with a value for each subject, by a key such as `spend_cents@v1`. A formula comes after the metrics
   * that it reads.
   */
  metrics: ReadonlyMap<string, Metric>
  /** The metrics with one value for everyone, keyed and ordered in the same way. */
  globalMetrics: ReadonlyMap<string, Metric>
  dimensions: ReadonlyMap<string, Dimension>
  cohorts: ReadonlyMap<string, Cohort>
  /**
   * Everything that is stored for each subject: the aggregates of `dimensions` and then those of `metrics`, in order.
   */
  aggregates: readonly Aggregate[]
}

const VERSION = /@v([1-9]\d{0,8})$/
const MetricName = z
  .string()
  .transform((text) => text.replace(VERSION, ''))
  .pipe(DottedName)

const SEMANTIC = { ...HEADER, metrics: Mapping, dimensions: Mapping.optional(), cohorts: Mapping.optional() }
const COHORT = {
  definition: z.unknown().optional(),
  sync: z.unknown().optional(),
  description: FreeText,
  notes: FreeText,
}

export function readSemantic(
  document: SourceNode,
  known: Pick<ContractNames, 'purposes' | 'events'>,
): { layer: SemanticLayer; names: ContractNames } {
  const names: ContractNames = {
    ...known,
    archetypeFields: new Set(),
    dimensions: new Catalog('dimension'),
    metrics: new Catalog('metric'),
    cohorts: new Catalog('cohort'),
  }
  const given = document.read(SEMANTIC)
  for (const key of ['metrics', 'dimensions', 'cohorts'] as const) {
    const isFaulty =
      !(key in given) ||
      (given[key] === undefined && (key === 'metrics' || document.at(key).value !== undefined))
    if (isFaulty) names[key].markIncomplete()
  }
  readDimensions(document.at('dimensions'), names)
  const all = readMetrics(document.at('metrics'), names)
  for (const [name, node] of document.at('cohorts').entries(Name)) {
    node.read(COHORT)
    const definition =
      isMapping(node.value) && readCondition(node.at('definition'), subjectScope('a cohort', names))
    const sync = readCohortSync(node.at('sync'), names)
    names.cohorts.define(
      name,
      definition ? { name, definition, sync, declared: node.value ?? null } : undefined,
    )
  }

  const metrics = new Map([...all].filter(([, metric]) => !metric.isGlobal))
  refuseOverspending(metrics, document.at('metrics'))
  const dimensions = names.dimensions.values()
  const layer: SemanticLayer = {
    metrics,
    globalMetrics: new Map([...all].filter(([, metric]) => metric.isGlobal)),
    dimensions: new Map(dimensions.map((dimension) => [dimension.name, dimension])),
    cohorts: new Map(names.cohorts.values().map((cohort) => [cohort.name, cohort])),
    aggregates: [...dimensions, ...metrics.values()].flatMap(({ aggregate }) => aggregate ?? []),
  }
  return { layer, names }
}

/** Reads a metric's version, which is either in its name, as in `spend@v2`, or under its `version` key. */
function versionOf(entry: string, node: SourceNode): number {
  const named = VERSION.exec(entry)?.[1]
  const { value, report } = node.at('version')
  if (named && value !== undefined && value !== Number(named))
    report('invalid_value', `the name says version ${named}`)
  return Number(named ?? (typeof value === 'number' ? value : 1))
}

function readMetrics(list: SourceNode, names: ContractNames): Map<string, Metric> {
  const done = new Map<string, Metric>()
  const started = new Set<string>()
  /** The formulas that are being read. Each one is waiting for the next, which it depends on. */
  const chain: string[] = []
  const heights = new Map<string, number>()
  const definitionOf: DefinitionOf = (input) =>
    done.get(input.slice('subject.features.'.length)) ??
    names.dimensions.values().find(({ name }) => input === `subject.${name}`)

  const reader =
    (name: string, version: number, node: SourceNode) =>
    (report: ReportProblem): Metric | undefined => {
      const key = `${name}@v${version}`
      if (chain.includes(key)) {
        report(
          'cycle',
          `a formula cannot depend on itself: ${[...chain.slice(chain.indexOf(key)), key].join(' reads ')}`,
        )
        return undefined
      }
      // The depth of formulas that were read earlier counts too, so that the limit does not depend on the order of
      // the entries.
      if (chain.length + (heights.get(key) ?? 0) > MAX_FORMULA_DEPTH) {
        report('limit', `formulas build on each other at most ${MAX_FORMULA_DEPTH} deep`)
        return undefined
      }
      if (!started.has(key)) {
        started.add(key)
        chain.push(key)
        const metric = readMetric(name, version, node, names, definitionOf)
        chain.pop()
        if (metric) done.set(key, metric)
      }
      const dependent = chain.at(-1)
      if (dependent)
        heights.set(dependent, Math.max(heights.get(dependent) ?? 0, (heights.get(key) ?? 0) + 1))
      return done.get(key)
    }

  const byName = new Map<string, Map<number, ReturnType<typeof reader>>>()
  const pending = list.entries(MetricName).map(([entry, node]) => {
    const [name, version] = [entry.replace(VERSION, ''), versionOf(entry, node)]
    const versions = byName.get(name) ?? new Map()
    if (versions.has(version)) node.reportAt('key')('duplicate', `${name} has a version ${version} already`)
    const read = reader(name, version, node)
    byName.set(name, versions.set(version, read))
    names.metrics.define(name, versions)
    return () => read(node.report)
  })
  for (const read of pending) read()
  return done
}
