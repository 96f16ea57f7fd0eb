import { hmac } from '@noble/hashes/hmac.js'
import { sha256 } from '@noble/hashes/sha2.js'
import { base64urlnopad } from '@scure/base'
import { toUtf8 } from '../protocols/bytes.ts'
import { PulseError } from '../protocols/errors.ts'

const MIN_SECRET_BYTES = 32

/**
 * What a product's backend sends in place of a search query: a value for a `bytes(32)` field. Case and spacing
 * do not change it. Whoever holds the secret can test guesses, so it must never reach a device or central.
 */
export function queryPseudonym(secret: string | Uint8Array, query: string): string {
  const key = typeof secret === 'string' ? toUtf8(secret.trim()) : secret
  if (!(key?.length >= MIN_SECRET_BYTES)) {
    const message = `the secret needs at least ${MIN_SECRET_BYTES} bytes; make one with: openssl rand -hex 32`
    throw new PulseError('weak_secret', message, 'usage')
  }
  const words = query.normalize('NFKC').toLowerCase().replace(/\s+/g, ' ').trim()
  return base64urlnopad.encode(hmac(sha256, key, toUtf8(`pulse/query/v1\n${words}`)))
}
