import { BOOLEAN, type Known, type Type, type Value } from './types.ts'

/** An operator between two operands of one type. It is unknown if either of them is. */
export interface Operator {
  /** Higher binds tighter. `or`, `and` and `not` are 1, 2 and 3. */
  precedence: number
  accepts: readonly Type['kind'][]
  result: Type
  apply(left: Known, right: Known): Value
  /** The operator that is true exactly where this one is false. */
  opposite?: string
  /** The same as `apply` for the commonest case, an input against a constant, in one call. */
  against?(slot: number, constant: Known): (inputs: readonly Value[]) => boolean
}

const ORDERED = ['number', 'timestamp', 'duration'] as const
const ordering = { precedence: 4, accepts: ORDERED, result: BOOLEAN }
const equality = { ...ordering, accepts: [...ORDERED, 'string', 'boolean'] as const }

// An unknown input needs no test of its own in an ordering: `undefined < 1` is false, as are the others.
export const OPERATORS: ReadonlyMap<string, Operator> = new Map(
  Object.entries<Operator>({
    '==': {
      ...equality,
      opposite: '!=',
      apply: (left, right) => left === right,
      against: (slot, constant) => (inputs) => inputs[slot] === constant,
    },
    '!=': {
      ...equality,
      opposite: '==',
      apply: (left, right) => left !== right,
      against: (slot, constant) => (inputs) => inputs[slot] !== constant && inputs[slot] !== undefined,
    },
    '<': {
      ...ordering,
      opposite: '>=',
      apply: (left, right) => left < right,
      against: (slot, constant) => (inputs) => (inputs[slot] as Known) < constant,
    },
    '<=': {
      ...ordering,
      opposite: '>',
      apply: (left, right) => left <= right,
      against: (slot, constant) => (inputs) => (inputs[slot] as Known) <= constant,
    },
    '>': {
      ...ordering,
      opposite: '<=',
      apply: (left, right) => left > right,
      against: (slot, constant) => (inputs) => (inputs[slot] as Known) > constant,
    },
    '>=': {
      ...ordering,
      opposite: '<',
      apply: (left, right) => left >= right,
      against: (slot, constant) => (inputs) => (inputs[slot] as Known) >= constant,
    },
  }),
)
