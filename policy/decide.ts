import type { Json } from '../protocols/canonical.ts'
import type { Rule, RuleSet } from './rule-set.ts'
import type { Snapshot } from './snapshot.ts'
import type { Input } from './term.ts'
import { decode } from './types.ts'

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

const NONE: readonly never[] = Object.freeze([])
const NOTHING: Verdict = Object.freeze({ proposals: NONE, late: NONE })

/** What the rules make of one event. Pure, and never throws: a value of the wrong type is unknown. */
export function decide(rules: RuleSet, snapshot: Snapshot): Verdict {
  const trigger = rules.triggers.get(snapshot.event.type)
  if (!trigger) return NOTHING
  const { inputs, values, candidates } = trigger
  for (let slot = 0; slot < inputs.length; slot++) {
    const { type, read } = inputs[slot] as Input
    values[slot] = decode(type, read(snapshot))
  }
  let matched: Rule[] | undefined
  for (const { rule, matches } of candidates) {
    if (!matches(values, snapshot)) continue
    matched ??= []
    matched.push(rule)
  }
  return matched ? verdictOf(matched, snapshot.now - snapshot.event.emitted_at) : NOTHING
}

function verdictOf(matched: readonly Rule[], eventAgeMs: number): Verdict {
  const proposals: (Proposal & { also_matched: Rule[] })[] = []
  const late: Rule[] = []
  for (const rule of matched) {
    const winner = proposals.find((proposal) => proposal.rule.group === rule.group)
    if (eventAgeMs > rule.maxEventAgeMs) late.push(rule)
    else if (winner) winner.also_matched.push(rule)
    else proposals.push({ rule, params: rule.params, also_matched: [] })
  }
  return { proposals, late }
}
