import { createPrivateKey, createPublicKey, sign, verify } from 'node:crypto'
import { Encoder } from 'cbor-x/encode'
import { createBLAKE3 } from 'hash-wasm'
import { LRUCache } from 'lru-cache'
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

export function blake3(...parts: Uint8Array[]): Uint8Array {
  hasher.init()
  for (const part of parts) hasher.update(part)
  return hasher.digest('binary')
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

export function verifierFor(publicKey: Uint8Array): (message: Uint8Array, signature: Uint8Array) => boolean {
  if (!portable.isSoundKey(publicKey)) return () => false
  const key = createPublicKey({ format: 'jwk', key: jwk(publicKey) })
  const reference = portable.verifierFor(publicKey)
  // OpenSSL's cofactorless equation refuses a few signatures that the cofactored one accepts. A signer
  // could use that to split nodes from browsers, so the reference has the last word on every refusal.
  return (message, signature) => verify(null, message, key, signature) || reference(message, signature)
}

/** Preparing a key costs several verifications. */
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

/** Integers from 2^32 up come out as floats, which read back the same. Nothing signed holds one. */
export function encodeCbor(value: unknown): Uint8Array {
  return encoder.encode(value)
}
