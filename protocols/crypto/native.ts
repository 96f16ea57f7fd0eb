import { createPrivateKey, createPublicKey, sign, verify } from 'node:crypto'
import { promisify } from 'node:util'
import { Encoder } from 'cbor-x/encode'
import { createBLAKE3 } from 'hash-wasm'
import { LRUCache } from 'lru-cache'
import { decodeCbor } from '../cbor.ts'
import * as portable from './portable.ts'

// `#primitives` on Node: the same answers as `portable.ts`, several times faster.

export { isSoundKey, publicKeyOf } from './portable.ts'

// Node 20 warns at its first use of Web Crypto's X25519 that this is experimental, which is nothing that a
// user could act on. So the first use is made here, and only for that one call are warnings off.
const { emitWarning } = process
process.emitWarning = () => {}
try {
  crypto.subtle.importKey('raw', new Uint8Array(32), 'X25519', false, []).catch(() => {})
} finally {
  process.emitWarning = emitWarning
}

const hasher = await createBLAKE3()

/** Each `update` costs as much as hashing a short input does, so short parts are put together first. */
const joined = new Uint8Array(2048)

export function blake3(...parts: Uint8Array[]): Uint8Array {
  let length = 0
  for (const part of parts) length += part.length
  hasher.init()
  if (length > joined.length) for (const part of parts) hasher.update(part)
  else {
    length = 0
    for (const part of parts) {
      joined.set(part, length)
      length += part.length
    }
    hasher.update(joined.subarray(0, length))
  }
  return hasher.digest('binary')
}

export const toHex = (bytes: Uint8Array): string => Buffer.from(bytes).toString('hex')

export const toBase64 = (bytes: Uint8Array): string => Buffer.from(bytes).toString('base64')

/**
 * Decodes base64 strictly. Node skips invalid characters, so the bytes are encoded again and compared with
 * the text.
 */
export function fromBase64(text: string): Uint8Array {
  const bytes = Buffer.from(text, 'base64')
  if (bytes.toString('base64') !== text) throw new Error('the text is not base64')
  return new Uint8Array(bytes)
}

const base64url = (bytes: Uint8Array): string => Buffer.from(bytes).toString('base64url')
const jwk = (publicKey: Uint8Array) => ({ kty: 'OKP', crv: 'Ed25519', x: base64url(publicKey) })

export function signerFor(seed: Uint8Array): (message: Uint8Array) => Uint8Array {
  const key = createPrivateKey({
    format: 'jwk',
    key: { ...jwk(portable.publicKeyOf(seed)), d: base64url(seed) },
  })
  return (message) => sign(null, message, key)
}

const verifyOnPool = promisify(verify)

export function verifierFor(publicKey: Uint8Array): portable.Verifier {
  if (!portable.isSoundKey(publicKey)) return { verify: () => false, verifyAsync: async () => false }
  const key = createPublicKey({ format: 'jwk', key: jwk(publicKey) })
  const reference = portable.verifierFor(publicKey).verify
  // OpenSSL's cofactorless equation refuses a few signatures that the cofactored one accepts. A signer could
  // use that to make nodes and browsers disagree, so the reference implementation checks every refusal again.
  return {
    verify: (message, signature) => verify(null, message, key, signature) || reference(message, signature),
    verifyAsync: async (message, signature) =>
      (await verifyOnPool(null, message, key, signature)) || reference(message, signature),
  }
}

/** Caches prepared keys, because preparing one costs as much as several verifications. */
export function withCache<Key extends string, Value extends object>(
  prepare: (key: Key) => Value,
): (key: Key) => Value {
  const cache = new LRUCache<Key, Value>({ max: 4096, memoMethod: (key) => prepare(key) })
  return (key) => cache.memo(key)
}

const encoder = new Encoder({
  useRecords: false,
  mapsAsObjects: false,
  tagUint8Array: false,
  variableMapSize: true,
})

/** Integers from 2^32 up are encoded as floats, which decode to the same value. No signed data contains one. */
export function encodeCbor(value: unknown): Uint8Array {
  return encoder.encode(value)
}

export const decodeCose = (bytes: Uint8Array): unknown => decodeCbor(bytes, { useMaps: true })
