import { toUtf8 } from '../bytes.ts'
import { ALG, decodeSign1, EDDSA, encodeSign1, KID } from '../crypto/cose.ts'
import { bytesOf, type PublicKey, publicKeyFrom, type SigningKey } from '../crypto/keys.ts'
import { PulseError } from '../errors.ts'

// Batches and their receipts are JSON inside COSE_Sign1, whose key id is the signer's public key.

const CONTEXTS = { batch: toUtf8('pulse/batch/v1'), receipt: toUtf8('pulse/receipt/v1') }
type Kind = keyof typeof CONTEXTS

/** Over HTTP the JSON is the body, and the detached signature is this header, in base64url. */
export const SIGNATURE_HEADER = 'pulse-signature'

export function signMessage(kind: Kind, key: SigningKey, body: Uint8Array, detached = false): Uint8Array {
  const headers = new Map<number, unknown>([
    [ALG, EDDSA],
    [KID, bytesOf(key.publicKey)],
  ])
  return encodeSign1(key, body, { headers, context: CONTEXTS[kind], detached })
}

export interface Message {
  signer: PublicKey
  body: Uint8Array
}

/** Throws `unknown_key` or `bad_signature`. An unknown key is turned away before any cryptography. */
export function verifyMessage(
  kind: Kind,
  isKnown: (key: PublicKey) => boolean,
  bytes: Uint8Array,
  detachedBody?: Uint8Array,
): Message {
  const message = decodeSign1(bytes, CONTEXTS[kind], detachedBody)
  const keyId = message.headers.get(KID)
  if (!(keyId instanceof Uint8Array) || keyId.length !== 32) {
    throw new PulseError('malformed', "the key id must be the signer's 32-byte public key")
  }
  const signer = publicKeyFrom(keyId)
  if (!isKnown(signer))
    throw new PulseError('unknown_key', `the registry does not let ${signer} sign a ${kind}`)
  if (!message.isSignedBy(signer)) throw new PulseError('bad_signature', `the ${kind}'s signature is invalid`)
  return { signer, body: message.payload }
}
