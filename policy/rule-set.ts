import type { Json } from '../protocols/canonical.ts'
import { Compiler, type Test } from './compile.ts'
import type { Input, Term } from './term.ts'
import type { Value } from './types.ts'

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

/** The compiled rules of one event type. */
export interface Trigger {
  inputs: readonly Input[]
  /** Room for the values of `inputs`. `decide` fills all of it before any test runs. */
  values: Value[]
  /** Best first. */
  candidates: readonly { rule: Rule; matches: Test }[]
}

export interface RuleSet {
  /** Best first: by falling priority, then by id. */
  all: readonly Rule[]
  triggers: ReadonlyMap<string, Trigger>
}

export function compileRules(rules: readonly Rule[]): RuleSet {
  const all = rules.toSorted((a, b) => b.priority - a.priority || (a.id < b.id ? -1 : 1))
  const events = [...new Set(all.map((rule) => rule.event))]
  const triggerOf = (event: string): Trigger => compileTrigger(all.filter((rule) => rule.event === event))
  return { all, triggers: new Map(events.map((event) => [event, triggerOf(event)])) }
}

function compileTrigger(rules: readonly Rule[]): Trigger {
  const compiler = new Compiler()
  const candidates = rules.map((rule) => ({ rule, matches: compiler.test(rule.condition, true) }))
  return { inputs: compiler.inputs, values: compiler.inputs.map(() => undefined), candidates }
}
