import type { Snapshot } from './snapshot.ts'
import type { Known, Type, Value } from './types.ts'

/** One value of a snapshot. Inputs with the same `name` are the same input. */
export interface Input {
  kind: 'input'
  type: Type
  name: string
  read(snapshot: Snapshot): unknown
}

/** A function of the language, given the values of its operands, unknown ones included. */
export type Implementation = (snapshot: Snapshot, operands: readonly Value[]) => Value

/** An expression that has passed the type checker, with every name resolved. */
export type Term =
  | Input
  | { kind: 'constant'; type: Type; value: Known }
  | { kind: 'call'; type: Type; name: string; operands: readonly Term[]; evaluate: Implementation }
  | { kind: 'operation'; type: Type; symbol: string; left: Term; right: Term }
  | { kind: 'not'; type: Type; operand: Term }
  | { kind: 'all' | 'any'; type: Type; operands: readonly Term[] }
