import { analyse } from '../../policy/analysis/analyse.ts'
import type { AnalysisFinding } from '../../policy/analysis/facts.ts'
import type { Solver } from '../../policy/analysis/solver.ts'
import type { Bundle } from '../bundle.ts'
import { type Diagnostic, inReadingOrder } from '../documents/diagnostics.ts'
import type { SourceNode } from '../documents/source-node.ts'
import { publicReachOf } from '../external/public-reach.ts'
import { factsOf } from './analysis-facts.ts'

export type LocatedFinding = Diagnostic & Omit<AnalysisFinding, 'about'>

function nodeOf(about: AnalysisFinding['about'], id: string | undefined, { nodes }: Bundle): SourceNode {
  if ('key' in about)
    return (nodes.rules.find((rule) => rule.at('id').value === id) as SourceNode).at(about.key)
  const action = nodes.action.at('actions').at(about.action)
  const { sums, param } = about.limit
  return sums ? action.at('budget') : action.at('rate_limit').at(param ? 'per_template' : 'per_subject')
}

function gapsInTemplates({ templates }: Bundle): LocatedFinding[] {
  return [...templates.values()].flatMap(({ id, node, unguardedProfile }) =>
    unguardedProfile.map((name) => ({
      ...node.at('id').position,
      severity: 'warning' as const,
      code: 'unguarded_value',
      message: `${id} prints nothing for ${name} to people who have none; word it for them with {{#if ${name}}}`,
      rules: [],
    })),
  )
}

/** Analyses the rules of every runtime, and gives each finding its position in the bundle's files. */
export async function analyseBundle(bundle: Bundle, solver: Solver): Promise<LocatedFinding[]> {
  const facts = factsOf(bundle)
  const located: LocatedFinding[] = [...publicReachOf(bundle), ...gapsInTemplates(bundle)]
  for (const rules of [bundle.rules, bundle.edgeRules, bundle.clientRules]) {
    for (const { about, ...finding } of (await analyse(rules, facts, solver)).findings)
      located.push({ ...nodeOf(about, finding.rules[0], bundle).position, ...finding })
  }
  return located.sort(inReadingOrder)
}
