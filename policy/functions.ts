import type { Report } from './catalog.ts'
import type { Scope } from './names.ts'
import type { Implementation, Term } from './term.ts'
import { BOOLEAN, DURATION, STRING, SUBJECT, type Type } from './types.ts'

export interface RuleFunction {
  example: string
  parameters: readonly Type[]
  result: Type
  /** Gets operands of the declared types, and refuses those that it cannot work with. */
  bind(operands: readonly Term[], scope: Scope, report: Report): Implementation | undefined
}

const rateLimitHit: RuleFunction = {
  example: 'rate_limit_hit("R0001", subject, 30d)',
  parameters: [STRING, SUBJECT, DURATION],
  result: BOOLEAN,
  bind([rule, , window], scope, report) {
    if (rule?.kind !== 'constant' || window?.kind !== 'constant' || window.value === 0) {
      report('type', `write out the rule and a window longer than zero, as in ${this.example}`)
      return undefined
    }
    const id = rule.value as string
    const windowMs = window.value as number
    scope.rules.find(id, report)
    return () =>
      ({ issued, now }) => {
        const last = issued[id]
        return typeof last === 'number' && now - last < windowMs
      }
  },
}

export const FUNCTIONS: ReadonlyMap<string, RuleFunction> = new Map([['rate_limit_hit', rateLimitHit]])

export const UNSUPPORTED_FUNCTIONS = [
  'now',
  'coalesce',
  'days_since',
  'length',
  'contains',
  'subject.opted_out',
]
