import { OPERATORS, type Operator } from './operators.ts'
import type { Snapshot } from './snapshot.ts'
import type { Term } from './term.ts'
import { decode, type Known, type Value } from './types.ts'

export type Compiled = (snapshot: Snapshot) => Value

/** Turns a term into a closure that allocates nothing. The logic is Kleene's, with three values. */
export function compile(term: Term): Compiled {
  switch (term.kind) {
    case 'constant':
      return () => term.value
    case 'input': {
      const { type, read } = term
      return (snapshot) => decode(type, read(snapshot))
    }
    case 'call':
      return term.implement(term.operands.map(compile))
    case 'operation':
      return operation(OPERATORS.get(term.symbol) as Operator, compile(term.left), compile(term.right))
    case 'not':
      return negation(compile(term.operand))
    default:
      return junction(term.operands.map(compile), term.kind === 'any')
  }
}

function operation({ apply }: Operator, left: Compiled, right: Compiled): Compiled {
  return (snapshot) => {
    const a = left(snapshot)
    const b = right(snapshot)
    return a === undefined || b === undefined ? undefined : apply(a as Known, b as Known)
  }
}

function negation(operand: Compiled): Compiled {
  return (snapshot) => {
    const value = operand(snapshot)
    return value === undefined ? undefined : !value
  }
}

/** One `decisive` operand settles it, however many others are unknown. */
function junction(operands: readonly Compiled[], decisive: boolean): Compiled {
  return (snapshot) => {
    let result: Value = !decisive
    for (const operand of operands) {
      const value = operand(snapshot)
      if (value === decisive) return decisive
      if (value === undefined) result = undefined
    }
    return result
  }
}
