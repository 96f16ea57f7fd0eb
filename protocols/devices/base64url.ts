import { base64urlnopad } from '@scure/base'
import { PulseError } from '../errors.ts'

export const toBase64url: (bytes: Uint8Array) => string = base64urlnopad.encode

export function fromBase64url(text: string, what: string): Uint8Array {
  try {
    return base64urlnopad.decode(text)
  } catch {
    throw new PulseError('malformed', `${what} is not base64url without padding`)
  }
}
