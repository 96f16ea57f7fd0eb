import { randomBytes } from '@noble/hashes/utils.js'
import * as z from 'zod/mini'
import { isSoundKey, publicKeyOf, signerFor, verifierFor, withCache } from '#primitives'
import { fromHex, toHex } from '../bytes.ts'

/** An Ed25519 public key. It has one spelling, so two keys are the same only if their text is. */
export const PublicKey = z
  .string()
  .check(z.regex(/^ed25519:[0-9a-f]{64}$/, 'expected a public key: "ed25519:" and 64 lowercase hex digits'))
  .brand<'PublicKey'>()
export type PublicKey = z.infer<typeof PublicKey>

export const Seed = z.string().check(z.regex(/^[0-9a-f]{64}$/, 'expected 64 lowercase hex digits'))

/** Decodes a text of the form `algorithm:hex`. */
export function bytesOf(text: string): Uint8Array {
  return fromHex(text.slice(text.indexOf(':') + 1))
}

export function publicKeyFrom(bytes: Uint8Array): PublicKey {
  return `ed25519:${toHex(bytes)}` as PublicKey
}

export function isUsableKey(key: PublicKey): boolean {
  return isSoundKey(bytesOf(key))
}

export interface SigningKey {
  readonly publicKey: PublicKey
  sign(message: Uint8Array): Uint8Array
}

export function newSeed(): Uint8Array {
  return randomBytes(32)
}

export function signingKey(seed: Uint8Array): SigningKey {
  return { publicKey: publicKeyFrom(publicKeyOf(seed)), sign: signerFor(seed) }
}

const verifierOf = withCache((key: PublicKey) => verifierFor(bytesOf(key)))

export function verifySignature(key: PublicKey, message: Uint8Array, signature: Uint8Array): boolean {
  return signature.length === 64 && verifierOf(key).verify(message, signature)
}

export async function verifySignatureAsync(
  key: PublicKey,
  message: Uint8Array,
  signature: Uint8Array,
): Promise<boolean> {
  return signature.length === 64 && verifierOf(key).verifyAsync(message, signature)
}
