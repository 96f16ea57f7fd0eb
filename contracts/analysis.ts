import { analyse } from '../policy/analysis/analyse.ts'
import type { Finding } from '../policy/analysis/facts.ts'
import type { Solver } from '../policy/analysis/solver.ts'
import type { Bundle } from './bundle.ts'
import { type Contents, type Entry, readContents } from './contents.ts'
import { type Diagnostic, inReadingOrder, type Position } from './diagnostics.ts'
import { factsOf } from './facts.ts'

export type PlacedFinding = Diagnostic & Omit<Finding, 'about'>

function positionOf({ about, rules: [id] }: Finding, { contracts, rules }: Contents): Position {
  if ('key' in about) {
    const { source } = rules.find(({ place }) => place.at('rule').at('id').value === id) as Entry
    return source.locate(['rule', about.key], 'key')
  }
  const { sums, param } = about.limit
  const keys = sums ? ['budget'] : ['rate_limit', param ? 'per_template' : 'per_subject']
  return (contracts.get('action') as Entry).source.locate(['actions', about.action, ...keys], 'key')
}

/** Analyses the bundle that `files` compile to, and places each finding in them. */
export async function analyseBundle(
  bundle: Bundle,
  files: ReadonlyMap<string, string>,
  solver: Solver,
): Promise<PlacedFinding[]> {
  const facts = factsOf(bundle)
  const findings: Finding[] = []
  for (const rules of [bundle.rules, bundle.edgeRules, bundle.clientRules])
    findings.push(...(await analyse(rules, facts, solver)).findings)
  if (findings.length === 0) return []
  // A compiled bundle keeps no source, since every node holds several.
  const contents = readContents(files, [])
  const placed = findings.map((finding) => {
    const { about: _, ...rest } = finding
    return { ...positionOf(finding, contents), ...rest }
  })
  return placed.sort(inReadingOrder)
}
