import { resolveName } from '../../policy/names.ts'
import type { Snapshot } from '../../policy/snapshot.ts'
import type { Input } from '../../policy/term.ts'
import { inputsOf } from '../../policy/term.ts'
import { MS_PER } from '../../policy/time.ts'
import { decode } from '../../policy/types.ts'
import type { SourceNode } from '../documents/source-node.ts'
import { dimensionNames, metricNames } from '../rules/namespaces.ts'
import type { ContractNames, Dimension, Metric } from '../semantic/definitions.ts'
import type { SemanticLayer } from '../semantic/read.ts'
import type { ModelInput } from './model.ts'

export type InputDefinitions = Pick<SemanticLayer, 'metrics' | 'dimensions'>

const WRITTEN = /^(subject\.[\w.]+)(?:@v([1-9]\d{0,8}))?$/

export function definitionOf(
  name: string,
  { metrics, dimensions }: InputDefinitions,
): Metric | Dimension | undefined {
  return metrics.get(name.replace('subject.features.', '')) ?? dimensions.get(name.replace('subject.', ''))
}

/** Returns the metrics and dimensions of some inputs, with all that their formulas read. */
export function definitionsBehind(names: readonly string[], layer: InputDefinitions): (Metric | Dimension)[] {
  const reached = new Set(names)
  // A set's iterator also visits what is added on the way.
  for (const name of reached) {
    const definition = definitionOf(name, layer)
    if (definition && 'formula' in definition && definition.formula)
      for (const input of inputsOf(definition.formula.term)) reached.add(input.name)
  }
  return [...reached].flatMap((name) => definitionOf(name, layer) ?? [])
}

/** Reads the name of a metric or a dimension, written as in a rule. As in a rule, the archetype is refused. */
export function readInputName(node: SourceNode, names: ContractNames): Input | undefined {
  const [, path, version] = WRITTEN.exec(String(node.value)) ?? []
  if (!path) {
    node.report('invalid_value', 'expected a name such as subject.features.order_count@v1 or subject.country')
    return undefined
  }
  const namespaces = [metricNames('subject.features.', names), dimensionNames(names)]
  const scope = { noun: 'a model', namespaces, functions: {} }
  return resolveName({ path, version: version ? Number(version) : undefined }, scope, node.report) as Input
}

/**
 * Reads one input of a model. The model sees a timestamp as the number of days since then, because a date from
 * training never occurs again.
 */
export function readInput(
  node: SourceNode,
  names: ContractNames,
  layer: InputDefinitions,
): ModelInput | undefined {
  const input = readInputName(node, names)
  if (!input) return undefined
  const { name, type } = input
  return {
    name,
    type,
    purposes: definitionOf(name, layer)?.purposes ?? [],
    isCategory: type.kind === 'string' || type.kind === 'boolean',
    read(scoringInputs) {
      const value = decode(type, input.read(scoringInputs as Snapshot))
      if (value === undefined) return null
      if (typeof value === 'string' || typeof value === 'boolean') return String(value)
      return type.kind === 'timestamp' ? (scoringInputs.now - Number(value)) / MS_PER.d : Number(value)
    },
  }
}
