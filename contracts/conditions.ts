import * as z from 'zod'
import { checkCondition } from '../policy/check.ts'
import type { Scope } from '../policy/names.ts'
import type { Term } from '../policy/term.ts'
import { BOOLEAN } from '../policy/types.ts'
import { isMapping, type Place } from './place.ts'
import { List } from './vocabulary.ts'

const Conditions = List.min(1, 'list at least one condition').optional()
const JUNCTION = { all: Conditions, any: Conditions, never: z.literal(true).optional() }

const constant = (value: boolean): Term => ({ kind: 'constant', type: BOOLEAN, value })

/** `applies_when and not forbidden_when`. An unknown on either side keeps that from being true. */
export function readRuleCondition(rule: Place, scope: Scope): Term | undefined {
  const [applies, forbidden] = [true, false].map((absent) => {
    const place = rule.at(absent ? 'applies_when' : 'forbidden_when')
    return place.value === undefined && !place.isBlank ? constant(absent) : readCondition(place, scope)
  })
  if (!applies || !forbidden) return undefined
  return {
    kind: 'all',
    type: BOOLEAN,
    operands: [applies, { kind: 'not', type: BOOLEAN, operand: forbidden }],
  }
}

function readCondition(place: Place, scope: Scope): Term | undefined {
  const { value } = place
  if (typeof value === 'boolean') return constant(value)
  if (typeof value === 'string') return checkCondition(value, scope, (offset) => place.reportAt(offset))
  if (!isMapping(value) || Object.keys(value).length !== 1) {
    place.report('invalid_value', 'expected an expression, or exactly one of "all", "any" and "never"')
    return undefined
  }
  const junction = place.read(JUNCTION)
  if (junction.never) return constant(false)
  const kind = junction.all ? 'all' : 'any'
  if (!junction[kind]) return undefined
  const operands = place
    .at(kind)
    .items()
    .map((item) => readCondition(item, scope))
  return operands.every((operand) => operand !== undefined) ? { kind, type: BOOLEAN, operands } : undefined
}
