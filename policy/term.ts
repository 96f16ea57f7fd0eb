import type { Snapshot } from './snapshot.ts'
import type { Known, Type, Value } from './types.ts'

/** One value of a snapshot. Inputs with the same `name` are the same input. */
export interface Input {
  kind: 'input'
  type: Type
  name: string
  read(snapshot: Snapshot): unknown
}

type Evaluate = (snapshot: Snapshot) => Value

/** A function of the language: makes its closure from those of its operands. */
export type Implementation = (operands: readonly Evaluate[]) => Evaluate

/** An expression that has passed the type checker, with every name resolved. */
export type Term =
  | Input
  | { kind: 'constant'; type: Type; value: Known }
  | { kind: 'call'; type: Type; name: string; operands: readonly Term[]; implement: Implementation }
  | { kind: 'operation'; type: Type; symbol: string; left: Term; right: Term }
  | { kind: 'not'; type: Type; operand: Term }
  | { kind: 'all' | 'any'; type: Type; operands: readonly Term[] }
