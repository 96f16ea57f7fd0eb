import * as ed25519 from '@noble/ed25519'
import { blake3 as nobleBlake3 } from '@noble/hashes/blake3.js'
import { sha512 } from '@noble/hashes/sha2.js'
import { base64 } from '@scure/base'

// The reference for `#primitives`: browsers run it, and `native.ts` must agree with it on every input.

ed25519.hashes.sha512 = sha512

export function blake3(...parts: Uint8Array[]): Uint8Array {
  const hasher = nobleBlake3.create()
  for (const part of parts) hasher.update(part)
  return hasher.digest()
}

export { bytesToHex as toHex } from '@noble/hashes/utils.js'

export const toBase64 = (bytes: Uint8Array): string => base64.encode(bytes)

/** Throws unless the text is padded base64 in its one spelling. */
export const fromBase64 = (text: string): Uint8Array => base64.decode(text)

export function publicKeyOf(seed: Uint8Array): Uint8Array {
  return ed25519.getPublicKey(seed)
}

export function signerFor(seed: Uint8Array): (message: Uint8Array) => Uint8Array {
  return (message) => ed25519.sign(message, seed)
}

/** Whether the bytes are a canonical point of large order. Anyone can sign for a small-order key. */
export function isSoundKey(publicKey: Uint8Array): boolean {
  try {
    return !ed25519.Point.fromBytes(publicKey, false).isSmallOrder()
  } catch {
    return false
  }
}

/** RFC 8032 section 5.1.7 with the cofactored equation, for a 32-byte key and 64-byte signatures. */
export interface Verifier {
  verify(message: Uint8Array, signature: Uint8Array): boolean
  /** Like `verify`, but on another thread where one is available. */
  verifyAsync(message: Uint8Array, signature: Uint8Array): Promise<boolean>
}

export function verifierFor(publicKey: Uint8Array): Verifier {
  const verify: Verifier['verify'] = (message, signature) =>
    ed25519.verify(signature, message, publicKey, { zip215: false })
  return { verify, verifyAsync: async (message, signature) => verify(message, signature) }
}

/** The portable implementation does not prepare keys, so it caches nothing. */
export function withCache<Key extends string, Value extends object>(
  prepare: (key: Key) => Value,
): (key: Key) => Value {
  return prepare
}

export { decodeCose, encodeCbor } from './cbor-portable.ts'
