import { type DecodeOptions, decode } from 'cborg'
import * as z from 'zod'
import { messageOf, PulseError } from './errors.ts'

export { encodeCbor } from '#primitives'

export const Bytes = z.custom<Uint8Array>((value) => value instanceof Uint8Array, 'expected bytes')

/** cbor-x also reads cycles, duplicate keys and huge bignums, so what strangers send goes to cborg. */
export function decodeCbor(bytes: Uint8Array, options: DecodeOptions = {}): unknown {
  try {
    return decode(bytes, {
      strict: true,
      rejectDuplicateMapKeys: true,
      allowIndefinite: false,
      allowBigInt: false,
      ...options,
    })
  } catch (error) {
    throw new PulseError('malformed', messageOf(error))
  }
}
