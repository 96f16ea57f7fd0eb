import { add, type Calculation, divide, multiply, remainder, subtract } from './arithmetic.ts'
import { BOOLEAN, DURATION, type Known, NUMBER, STRING, TIMESTAMP, type Type } from './types.ts'

export type Signature = readonly [left: Type, right: Type, result: Type]

/** An operator between two operands. It is unknown if either of them is. */
export interface Operator {
  /** Higher binds tighter. `or`, `and` and `not` are 1, 2 and 3. */
  precedence: number
  signatures: readonly Signature[]
  /** Its result depends only on which operand is the greater, so it can be looked up in a table. */
  isComparison: boolean
  apply(left: Known, right: Known): Known | undefined
}

export const COMPARISON_PRECEDENCE = 4

function comparison(types: readonly Type[], apply: Operator['apply']): Operator {
  const signatures = types.map((type): Signature => [type, type, BOOLEAN])
  return { precedence: COMPARISON_PRECEDENCE, signatures, isComparison: true, apply }
}

function arithmetic(precedence: number, calculate: Calculation, ...more: Signature[]): Operator {
  const signatures: Signature[] = [[NUMBER, NUMBER, NUMBER], ...more]
  return { precedence, signatures, isComparison: false, apply: calculate as Operator['apply'] }
}

const ORDERED = [NUMBER, TIMESTAMP, DURATION]
const EQUATABLE = [STRING, BOOLEAN, ...ORDERED]
const SHIFTS: Signature[] = [
  [DURATION, DURATION, DURATION],
  [TIMESTAMP, DURATION, TIMESTAMP],
]

export const OPERATORS: ReadonlyMap<string, Operator> = new Map(
  Object.entries<Operator>({
    '==': comparison(EQUATABLE, (left, right) => left === right),
    '!=': comparison(EQUATABLE, (left, right) => left !== right),
    '<': comparison(ORDERED, (left, right) => left < right),
    '<=': comparison(ORDERED, (left, right) => left <= right),
    '>': comparison(ORDERED, (left, right) => left > right),
    '>=': comparison(ORDERED, (left, right) => left >= right),
    '+': arithmetic(5, add, ...SHIFTS, [DURATION, TIMESTAMP, TIMESTAMP]),
    '-': arithmetic(5, subtract, ...SHIFTS, [TIMESTAMP, TIMESTAMP, DURATION]),
    '*': arithmetic(6, multiply, [DURATION, NUMBER, DURATION], [NUMBER, DURATION, DURATION]),
    '/': arithmetic(6, divide, [DURATION, NUMBER, DURATION], [DURATION, DURATION, NUMBER]),
    '%': arithmetic(6, remainder),
  }),
)
