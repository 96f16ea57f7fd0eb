import { type Exact, exact, integerFromJson } from './numbers.ts'
import { parseInstant } from './time.ts'

/** What an expression yields when it is known. Timestamps and durations are milliseconds. */
export type Known = Exact | string | boolean

/** `undefined` is the third truth value, and the unknown of every other type. */
export type Value = Known | undefined

export type Type =
  | { kind: 'boolean' | 'number' | 'timestamp' | 'subject' }
  | { kind: 'string'; among?: readonly string[] }
  /** `unitMs` is what 1 stands for in the JSON that the value is read from. */
  | { kind: 'duration'; unitMs: number }

export const BOOLEAN: Type = { kind: 'boolean' }
export const NUMBER: Type = { kind: 'number' }
export const STRING: Type = { kind: 'string' }
export const TIMESTAMP: Type = { kind: 'timestamp' }
export const DURATION: Type = { kind: 'duration', unitMs: 1 }
export const SUBJECT: Type = { kind: 'subject' }

/** Reads JSON as a type. Anything of another type is unknown, which is why no rule can throw. */
export function decode(type: Type, json: unknown): Value {
  switch (type.kind) {
    case 'number':
      if (Number.isSafeInteger(json)) return json as number
      if (typeof json !== 'number') return integerFromJson(json)
      return Number.isFinite(json) ? exact(json) : undefined
    case 'boolean':
      return typeof json === 'boolean' ? json : undefined
    case 'timestamp':
      return typeof json === 'string' ? parseInstant(json) : undefined
    case 'duration':
      return Number.isSafeInteger(json) ? exact((json as number) * type.unitMs) : undefined
    default:
      return typeof json === 'string' ? json : undefined
  }
}
