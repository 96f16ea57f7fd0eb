import type { Json } from '../protocols/canonical.ts'
import type { Rule, RuleSet } from './rule-set.ts'
import { lowestOf } from './sieve.ts'
import type { Snapshot } from './snapshot.ts'

export type { Rule, RuleSet }

export interface Proposal {
  rule: Rule
  params: Record<string, Json>
  /** The other rules of the group that matched, best first. */
  also_matched: readonly Rule[]
}

export interface Verdict {
  /** The winner of each group, best first. */
  proposals: readonly Proposal[]
  /** Rules that would have matched but for their `max_event_age`. They do not compete. */
  late: readonly Rule[]
}

interface Draft {
  proposals: (Proposal & { also_matched: Rule[] })[]
  late: Rule[]
}

const NONE: readonly never[] = Object.freeze([])
const NOTHING: Verdict = Object.freeze({ proposals: NONE, late: NONE })

/** What the rules make of one event. Pure, and never throws: a value of the wrong type is unknown. */
export function decide(rules: RuleSet, snapshot: Snapshot): Verdict {
  const blocks = rules.byEvent.get(snapshot.event.type)
  if (!blocks) return NOTHING
  let verdict: Draft | undefined
  for (const block of blocks) {
    for (let matched = block.matches(snapshot); matched !== 0; matched &= matched - 1) {
      verdict ??= { proposals: [], late: [] }
      enter(verdict, block.rules[lowestOf(matched)] as Rule, snapshot.now - snapshot.event.emitted_at)
    }
  }
  return verdict ?? NOTHING
}

/** Rules come best first, so the first of a group is its winner. */
function enter({ proposals, late }: Draft, rule: Rule, eventAgeMs: number): void {
  const winner = proposals.find((proposal) => proposal.rule.group === rule.group)
  if (eventAgeMs > rule.maxEventAgeMs) late.push(rule)
  else if (winner) winner.also_matched.push(rule)
  else proposals.push({ rule, params: rule.params, also_matched: [] })
}
