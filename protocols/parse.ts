import * as z from 'zod/mini'
import { toDotPath } from 'zod/v4/core'
import en from 'zod/v4/locales/en.js'
import { fromUtf8 } from './bytes.ts'
import { messageOf, PulseError } from './errors.ts'

// The schemas that the SDK loads are written with `zod/mini`, which is a third of the size and comes with no
// messages. An app's own choice of language is left alone, since it may share the library.
if (!z.config().localeError) z.config(en())

/** A schema of either flavour of Zod. */
export type Schema<T = unknown> = z.core.$ZodType<T>

export const Bytes = z.custom<Uint8Array>((value) => value instanceof Uint8Array, 'expected bytes')

/** Rewrites a value before `schema` sees it. */
export const preprocess = <S extends Schema>(rewrite: (value: unknown) => unknown, schema: S) =>
  z.pipe(z.transform(rewrite), schema)

/**
 * The most values in a frame or a record. A value can be encoded in one byte, but costs hundreds of bytes to
 * hold and to validate.
 */
export const MAX_VALUES = 16_384

/**
 * The schema of a format's version. A newer version gets its own message, so that nobody mistakes it for
 * damage.
 */
export function formatVersion<const V extends number>(version: V): z.ZodMiniLiteral<V> {
  return z.literal(version, {
    error: ({ input }) =>
      typeof input === 'number' && input > version
        ? `format version ${input} is newer than this release reads; upgrade Pulse`
        : `expected format version ${version}`,
  })
}

/** Describes the first validation error, with the path to it. */
export function describeIssue(error: z.core.$ZodError): string {
  const issue = error.issues[0] as z.core.$ZodIssue
  const message = issue.code === 'invalid_key' ? (issue.issues[0]?.message ?? issue.message) : issue.message
  return issue.path.length > 0 ? `${toDotPath(issue.path)}: ${message}` : message
}

/** Validates untrusted input. `what` names it in the error. */
export function parse<S extends Schema>(schema: S, value: unknown, what: string): z.output<S> {
  const result = z.safeParse(schema, value)
  if (!result.success) throw new PulseError('malformed', `${what}: ${describeIssue(result.error)}`)
  return result.data
}

export function parseJson<S extends Schema>(
  schema: S,
  bytes: Uint8Array,
  what: string,
  read: (text: string) => unknown = JSON.parse,
): z.output<S> {
  let value: unknown
  try {
    value = read(fromUtf8(bytes))
  } catch (error) {
    throw new PulseError('malformed', `${what} is not valid JSON in UTF-8: ${messageOf(error)}`)
  }
  return parse(schema, value, what)
}

/**
 * Parses untrusted JSON and limits its number of values, because a schema would visit every value before
 * refusing. Pass it to `parseJson`.
 */
export function parseFewValues(text: string): unknown {
  const values: unknown[] = [JSON.parse(text)]
  for (const value of values) {
    const items = typeof value === 'object' && value !== null ? Object.values(value) : []
    if (values.length + items.length > MAX_VALUES) throw new Error(`it holds over ${MAX_VALUES} values`)
    values.push(...items)
  }
  return values[0]
}

function countKeys(value: unknown): number {
  if (typeof value !== 'object' || value === null) return 0
  const items = Object.values(value)
  let count = Array.isArray(value) ? 0 : items.length
  for (const item of items) if (typeof item === 'object') count += countKeys(item)
  return count
}

/**
 * Parses JSON that people read too, and refuses duplicate keys. `JSON.parse` would keep the last one, while a
 * person sees the first.
 */
export function parseUnambiguous(text: string): unknown {
  const value: unknown = JSON.parse(text)
  const keys = countKeys(value)
  // Every key ends like this. So may text inside a string, and only then must the strings be told apart.
  if ((text.match(/"\s*:/g)?.length ?? 0) === keys) return value
  let written = 0
  for (const [, colon] of text.matchAll(/"[^"\\]*(?:\\.[^"\\]*)*"(\s*:)?/g)) if (colon) written++
  if (written !== keys) throw new PulseError('malformed', 'an object has the same key twice')
  return value
}
