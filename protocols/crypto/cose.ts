import * as z from 'zod/mini'
import { decodeCose, encodeCbor } from '#primitives'
import { concat } from '../bytes.ts'
import { PulseError } from '../errors.ts'
import { Bytes, parse } from '../parse.ts'
import { type PublicKey, type SigningKey, verifySignature, verifySignatureAsync } from './keys.ts'

// COSE_Sign1 (RFC 9052 section 4.2) with Ed25519.

export const ALG = 1
const CRIT = 2
export const KID = 4
export const EDDSA = -8

/** Tag 18, which has one encoding. */
const SIGN1_TAG = 0xd2
const NOTHING = new Uint8Array()

/** Labels in ascending order, which for small integers is the deterministic encoding. */
export type Headers = Map<number | string, unknown>

const HeaderMap = z.map(z.union([z.int(), z.string()]), z.unknown())
const Structure = z.tuple([Bytes, HeaderMap, z.nullable(Bytes), Bytes])

/** Decodes a map of headers or claims. */
export const decodeLabels = (bytes: Uint8Array, what: string): Headers =>
  parse(HeaderMap, decodeCose(bytes), what)

export interface Sign1 {
  headers: Headers
  payload: Uint8Array
  isSignedBy(key: PublicKey): boolean
  isSignedByAsync(key: PublicKey): Promise<boolean>
  /** Encodes the message with its payload attached, and without the unprotected headers. */
  attached(): Uint8Array
}

function toBeSigned(headerBytes: Uint8Array, context: Uint8Array, payload: Uint8Array): Uint8Array {
  return encodeCbor(['Signature1', headerBytes, context, payload])
}

interface SignOptions {
  headers: Headers
  unprotected?: Headers
  /** COSE's external data. It is signed but not sent, so that a signature is valid for one use only. */
  context?: Uint8Array
  detached?: boolean
}

export function encodeSign1(key: SigningKey, payload: Uint8Array, options: SignOptions): Uint8Array {
  const { headers, unprotected = new Map(), context = NOTHING, detached = false } = options
  const headerBytes = encodeCbor(headers)
  const signature = key.sign(toBeSigned(headerBytes, context, payload))
  const structure = [headerBytes, unprotected, detached ? null : payload, signature]
  return concat(Uint8Array.of(SIGN1_TAG), encodeCbor(structure))
}

/** Decodes a message without verifying it. The signature covers the bytes as they were sent. */
export function decodeSign1(bytes: Uint8Array, context: Uint8Array = NOTHING, detached?: Uint8Array): Sign1 {
  if (bytes[0] !== SIGN1_TAG) throw new PulseError('malformed', 'expected a COSE_Sign1 message with its tag')
  const decoded = decodeCose(bytes.subarray(1))
  const [headerBytes, , attached, signature] = parse(Structure, decoded, 'COSE_Sign1')
  const headers = decodeLabels(headerBytes, 'COSE headers')
  if (headers.get(ALG) !== EDDSA || headers.has(CRIT)) {
    throw new PulseError('malformed', 'expected the algorithm EdDSA and no critical headers')
  }
  const payload = attached ?? detached
  if (payload === undefined || (attached && detached)) {
    throw new PulseError('malformed', 'expected exactly one payload, attached or detached')
  }
  return {
    headers,
    payload,
    isSignedBy: (key) => verifySignature(key, toBeSigned(headerBytes, context, payload), signature),
    isSignedByAsync: (key) => verifySignatureAsync(key, toBeSigned(headerBytes, context, payload), signature),
    attached: () =>
      concat(Uint8Array.of(SIGN1_TAG), encodeCbor([headerBytes, new Map(), payload, signature])),
  }
}
