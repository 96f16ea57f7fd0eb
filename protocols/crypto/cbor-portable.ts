import { CBORTag, type CBORType, decodeCBOR, encodeCBOR } from '@levischuck/tiny-cbor'
import { toHex } from '../bytes.ts'
import { messageOf, PulseError } from '../errors.ts'
import { MAX_VALUES } from '../parse.ts'

// CBOR in a browser. Light mode needs it only for COSE, and this library is a quarter of the size of cborg.

function withMaps(value: unknown): CBORType {
  if (typeof value !== 'object' || value === null || value instanceof Uint8Array) return value as CBORType
  if (Array.isArray(value)) return value.map(withMaps)
  const entries = value instanceof Map ? [...value] : Object.entries(value)
  return new Map(entries.map(([key, each]) => [key, withMaps(each)]))
}

/** Map keys keep their order. */
export const encodeCbor = (value: unknown): Uint8Array => encodeCBOR(withMaps(value))

/** Decodes a part of an untrusted COSE message, with its maps as `Map`s. It refuses all that `decodeCbor` does. */
export function decodeCose(bytes: Uint8Array): unknown {
  try {
    // The library takes no subclass of `Uint8Array`.
    const values = [decodeCBOR(new Uint8Array(bytes))]
    for (const value of values) {
      if (value instanceof CBORTag || typeof value === 'bigint')
        throw new Error('a tag or a bigint is not allowed')
      const items = value instanceof Map ? [...value].flat() : Array.isArray(value) ? value : []
      if (values.length + items.length > MAX_VALUES)
        throw new Error(`the CBOR holds over ${MAX_VALUES} values`)
      values.push(...items)
    }
    // The library accepts an integer or a length with more bytes than it needs, and text that is not UTF-8.
    if (toHex(encodeCBOR(values[0])) !== toHex(bytes)) throw new Error('the CBOR is not in its shortest form')
    return values[0]
  } catch (error) {
    throw new PulseError('malformed', messageOf(error))
  }
}
