import { analyse } from '../policy/analysis/analyse.ts'
import type { Finding } from '../policy/analysis/facts.ts'
import type { Solver } from '../policy/analysis/solver.ts'
import type { Bundle } from './bundle.ts'
import { type Diagnostic, inReadingOrder } from './diagnostics.ts'
import { factsOf } from './facts.ts'
import type { Place } from './place.ts'

export type PlacedFinding = Diagnostic & Omit<Finding, 'about'>

function placeOf(about: Finding['about'], id: string | undefined, { places }: Bundle): Place {
  if ('key' in about) return (places.rules.find((rule) => rule.at('id').value === id) as Place).at(about.key)
  const action = places.action.at('actions').at(about.action)
  const { sums, param } = about.limit
  return sums ? action.at('budget') : action.at('rate_limit').at(param ? 'per_template' : 'per_subject')
}

/** Analyses the rules of every runtime, and places each finding in the bundle's files. */
export async function analyseBundle(bundle: Bundle, solver: Solver): Promise<PlacedFinding[]> {
  const facts = factsOf(bundle)
  const placed: PlacedFinding[] = []
  for (const rules of [bundle.rules, bundle.edgeRules, bundle.clientRules]) {
    for (const { about, ...finding } of (await analyse(rules, facts, solver)).findings)
      placed.push({ ...placeOf(about, finding.rules[0], bundle).position, ...finding })
  }
  return placed.sort(inReadingOrder)
}
