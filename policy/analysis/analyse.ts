import type { RuleSet } from '../rule-set.ts'
import type { Situation } from '../situation.ts'
import type { Facts, Finding } from './facts.ts'
import { examine, isSwitchedOff } from './liveness.ts'
import { overflowOf } from './overflow.ts'
import { type Pace, paceOf } from './pace.ts'
import { searchWith } from './search.ts'
import type { Solver } from './solver.ts'

export interface Analysis {
  findings: Finding[]
  /** By rule id: a situation in which it fires. */
  witnesses: Map<string, Situation>
}

/** Analyses the rules of one runtime. An error is a proof, and an example has been evaluated. */
export async function analyse(rules: RuleSet, facts: Facts, solver: Solver): Promise<Analysis> {
  const search = searchWith(solver, facts)
  const { findings, witnesses }: Analysis = { findings: [], witnesses: new Map() }
  const byAction = new Map<string, Pace[]>()
  for (const rule of rules.all.filter((each) => !isSwitchedOff(each))) {
    const result = await examine(rule, rules.all, facts, search)
    if ('witness' in result) witnesses.set(rule.id, result.witness)
    else findings.push(result.finding)
    const isDead = 'finding' in result && result.finding.severity === 'error'
    if (isDead || !facts.preflight(rule)?.rateLimits.length) continue
    const pace = await paceOf(rule, witnesses.get(rule.id), facts, search)
    byAction.set(rule.action, [...(byAction.get(rule.action) ?? []), pace])
  }
  for (const paces of byAction.values()) {
    for (const limit of facts.preflight((paces[0] as Pace).rule)?.rateLimits ?? []) {
      const finding = await overflowOf(limit, paces, rules, facts, search)
      if (finding) findings.push(finding)
    }
  }
  return { findings, witnesses }
}
