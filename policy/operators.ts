import { BOOLEAN, type Known, type Type, type Value } from './types.ts'

/** An operator between two operands of one type. It is unknown if either of them is. */
export interface Operator {
  /** Higher binds tighter. `or`, `and` and `not` are 1, 2 and 3. */
  precedence: number
  accepts: readonly Type['kind'][]
  result: Type
  /** Its result depends only on which operand is the greater, so it can be looked up in a table. */
  isComparison: boolean
  apply(left: Known, right: Known): Value
}

const ORDERED = ['number', 'timestamp', 'duration'] as const
const ordering = { precedence: 4, accepts: ORDERED, result: BOOLEAN, isComparison: true }
const equality = { ...ordering, accepts: [...ORDERED, 'string', 'boolean'] as const }

export const OPERATORS: ReadonlyMap<string, Operator> = new Map(
  Object.entries<Operator>({
    '==': { ...equality, apply: (left, right) => left === right },
    '!=': { ...equality, apply: (left, right) => left !== right },
    '<': { ...ordering, apply: (left, right) => left < right },
    '<=': { ...ordering, apply: (left, right) => left <= right },
    '>': { ...ordering, apply: (left, right) => left > right },
    '>=': { ...ordering, apply: (left, right) => left >= right },
  }),
)
