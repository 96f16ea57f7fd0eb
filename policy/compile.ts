import { OPERATORS, type Operator } from './operators.ts'
import type { Snapshot } from './snapshot.ts'
import type { Input, Term } from './term.ts'
import type { Value } from './types.ts'

type Compiled<T> = (values: readonly Value[], snapshot: Snapshot) => T

export type Test = Compiled<boolean>

/** Turns terms into closures over one array of values, so that an input is read once for all of them. */
export class Compiler {
  /** What the closures expect at each index of their `values`. */
  readonly inputs: Input[] = []
  readonly #slots = new Map<string, number>()

  /**
   * Compiles "is this known to be `wanted`?". Asking that, and pushing `not` down to the leaves, makes
   * Kleene's three-valued logic two-valued, so that it stops at the first operand that settles it.
   */
  test(term: Term, wanted: boolean): Test {
    if (term.kind === 'not') return this.test(term.operand, !wanted)
    if (term.kind === 'all' || term.kind === 'any') {
      const tests = term.operands.map((operand) => this.test(operand, wanted))
      return join(tests, (term.kind === 'all') === wanted ? both : either)
    }
    if (term.kind === 'operation' && term.left.kind === 'input' && term.right.kind === 'constant') {
      const symbol = wanted ? term.symbol : OPERATORS.get(term.symbol)?.opposite
      const against = symbol && OPERATORS.get(symbol)?.against
      if (against) return against(this.#slotOf(term.left), term.right.value)
    }
    const value = this.value(term)
    return (values, snapshot) => value(values, snapshot) === wanted
  }

  value(term: Term): Compiled<Value> {
    switch (term.kind) {
      case 'constant':
        return () => term.value
      case 'input': {
        const slot = this.#slotOf(term)
        return (values) => values[slot]
      }
      case 'call':
        return this.#call(term)
      case 'operation':
        return this.#operation(term)
      default:
        return this.#truth(term)
    }
  }

  #call({ operands, evaluate }: Term & { kind: 'call' }): Compiled<Value> {
    const compiled = operands.map((operand) => this.value(operand))
    const given: Value[] = compiled.map(() => undefined)
    return (values, snapshot) => {
      for (let index = 0; index < compiled.length; index++) given[index] = compiled[index]?.(values, snapshot)
      return evaluate(snapshot, given)
    }
  }

  #operation(term: Term & { kind: 'operation' }): Compiled<Value> {
    const { apply } = OPERATORS.get(term.symbol) as Operator
    const left = this.value(term.left)
    const right = this.value(term.right)
    return (values, snapshot) => {
      const a = left(values, snapshot)
      const b = right(values, snapshot)
      return a === undefined || b === undefined ? undefined : apply(a, b)
    }
  }

  /** Logic used as an operand. Two calls of `test` would double the work at every level of nesting. */
  #truth(term: Term & { kind: 'not' | 'all' | 'any' }): Compiled<Value> {
    if (term.kind === 'not') {
      const operand = this.value(term.operand)
      return (values, snapshot) => {
        const value = operand(values, snapshot)
        return value === undefined ? undefined : !value
      }
    }
    const operands = term.operands.map((operand) => this.value(operand))
    const decisive = term.kind === 'any'
    return (values, snapshot) => {
      let result: Value = !decisive
      for (const operand of operands) {
        const value = operand(values, snapshot)
        if (value === decisive) return decisive
        if (value === undefined) result = undefined
      }
      return result
    }
  }

  #slotOf(input: Input): number {
    const slot = this.#slots.get(input.name) ?? this.inputs.push(input) - 1
    this.#slots.set(input.name, slot)
    return slot
  }
}

function both(first: Test, second: Test): Test {
  return (values, snapshot) => first(values, snapshot) && second(values, snapshot)
}

function either(first: Test, second: Test): Test {
  return (values, snapshot) => first(values, snapshot) || second(values, snapshot)
}

/** Joins one or more tests in a balanced tree, so that a long list needs no deep stack. */
function join(tests: readonly Test[], pair: typeof both): Test {
  if (tests.length === 1) return tests[0] as Test
  const middle = tests.length >> 1
  return pair(join(tests.slice(0, middle), pair), join(tests.slice(middle), pair))
}
