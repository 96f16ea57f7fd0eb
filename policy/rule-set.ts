import type { Json } from '../protocols/canonical.ts'
import { compileSieve, SIEVE_WIDTH, type Sieve } from './sieve.ts'
import type { Term } from './term.ts'

export interface Rule {
  id: string
  /** Derived from the rule's content, so that every edit is a new version. */
  version: string
  /** The type of the event that triggers it. */
  event: string
  /** The name of the action type that it proposes. */
  action: string
  params: Record<string, Json>
  priority: number
  /** Rules compete only with others of their group. */
  group: string
  maxEventAgeMs: number
  /** `applies_when and not forbidden_when`. The rule matches only when this is known to be true. */
  condition: Term
}

/** Rules that are compiled together. `matches` gives a set of indexes into `rules`. */
interface Block {
  rules: readonly Rule[]
  matches: Sieve
}

export interface RuleSet {
  /** Best first: by falling priority, then by id. */
  all: readonly Rule[]
  /** In the same order. */
  byEvent: ReadonlyMap<string, readonly Block[]>
}

export function compileRules(rules: readonly Rule[]): RuleSet {
  const all = rules.toSorted((a, b) => b.priority - a.priority || (a.id < b.id ? -1 : 1))
  const events = [...new Set(all.map((rule) => rule.event))]
  const blocksFor = (event: string): Block[] => blocksOf(all.filter((rule) => rule.event === event))
  return { all, byEvent: new Map(events.map((event) => [event, blocksFor(event)])) }
}

function blocksOf(all: readonly Rule[]): Block[] {
  return Array.from({ length: Math.ceil(all.length / SIEVE_WIDTH) }, (_, index) => {
    const rules = all.slice(index * SIEVE_WIDTH, (index + 1) * SIEVE_WIDTH)
    return { rules, matches: compileSieve(rules.map((rule) => rule.condition)) }
  })
}
