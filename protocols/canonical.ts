import canonicalize from 'canonicalize'
import * as z from 'zod/mini'
import { blake3, toHex } from '#primitives'
import { toUtf8 } from './bytes.ts'
import { messageOf, PulseError } from './errors.ts'

export type Json = null | boolean | number | string | Json[] | { [key: string]: Json }

/** The name of some bytes: `b3:` and their BLAKE3 hash. */
export const Id = z
  .string()
  .check(z.regex(/^b3:[0-9a-f]{64}$/, 'expected an id: "b3:" and 64 lowercase hex digits'))
  .brand<'Id'>()
export type Id = z.infer<typeof Id>

/**
 * Serialises a value as in RFC 8785. The value must be JSON data. Keys whose value is `undefined` are left
 * out.
 */
export function canonicalText(value: unknown): string {
  try {
    return canonicalize(value) as string
  } catch (error) {
    // Valid JSON can hold a lone surrogate, a number that parses as infinity, or nesting deeper than the
    // stack.
    throw new PulseError('malformed', `the value has no canonical form: ${messageOf(error)}`)
  }
}

export function canonicalBytes(value: unknown): Uint8Array {
  return toUtf8(canonicalText(value))
}

/** Writes a BLAKE3 digest as an id. */
export function idFromDigest(digest: Uint8Array): Id {
  return `b3:${toHex(digest)}` as Id
}

export function idOfBytes(bytes: Uint8Array): Id {
  return idFromDigest(blake3(bytes))
}

export function idOf(value: unknown): Id {
  return idOfBytes(canonicalBytes(value))
}
