import * as z from 'zod'
import { toUtf8 } from '../../../protocols/bytes.ts'
import { ALG, decodeSign1, EDDSA, encodeSign1 } from '../../../protocols/crypto/cose.ts'
import { PublicKey, type SigningKey, signingKey } from '../../../protocols/crypto/keys.ts'
import { CommitMark } from '../../../protocols/exchanges/check-in.ts'
import { formatVersion } from '../../../protocols/parse.ts'
import { CALLERS, type IdentityCaller, LISTED_AS } from './callers.ts'
import { subkey } from './cipher.ts'

// How central calls an identity mapping that runs by itself: JSON, with a detached COSE_Sign1 in a header.

export const ROUTES = { hello: '/api/identity/hello', call: '/api/identity/call' }
export const CALLER_HEADER = 'pulse-caller'
const CONTEXT = toUtf8('pulse/identity-call/v1')

/**
 * `session` changes with each start, so a captured call cannot be replayed after a restart or at another
 * node.
 */
export const Hello = z.object({
  version: formatVersion(1),
  fingerprint: z.string(),
  session: z.string(),
  now: z.int().optional(),
  /** The indexes, among the marks that were asked about, of those that the mapping's database lacks. */
  lacking: z.array(z.int()).default([]),
  /** The code of the problem with the mapping's database, if there is one. */
  fault: z.string().optional(),
})

/**
 * The JSON in the `marks` parameter of a hello. Only central knows the name of a run, so the answer tells
 * nobody else anything.
 */
export const AskedMarks = z.array(CommitMark).max(64)

const Name = z.string().regex(/^[\w.:-]{1,64}$/)

export const SignedIdentityCall = z.strictObject({
  version: formatVersion(1),
  session: z.string(),
  jti: z.uuid(),
  /** The time of the call by identity mapping's clock, as closely as the caller can tell. */
  issued_at: z.int(),
  /** The time by the caller's own clock, if that differs. */
  caller_time: z.int().optional(),
  operation: Name,
  reason: z.string().max(128),
  input: z.unknown(),
})
export type SignedIdentityCall = z.infer<typeof SignedIdentityCall>

/** Lists who may call. Removing an operation from a caller's list denies it to that caller. */
export const CallerList = z.strictObject({
  version: z.union(
    [formatVersion(2), z.literal(1)],
    'expected format version 1 or 2; a newer one needs an upgrade of Pulse',
  ),
  callers: z.partialRecord(
    z.enum(Object.keys(CALLERS) as IdentityCaller[]),
    z.strictObject({ key: PublicKey, operations: z.array(Name) }),
  ),
})
export type CallerList = z.infer<typeof CallerList>

/** Returns the operations that a list allows a caller. */
export function operationsIn({ version, callers }: CallerList, caller: IdentityCaller): string[] {
  const listed = callers[caller]?.operations ?? []
  const newer = Object.entries((version === 1 && LISTED_AS[caller]) || {})
  return [...listed, ...newer.flatMap(([name, older]) => (listed.includes(older) ? name : []))]
}

export function callerKeys(seed: Uint8Array): Record<IdentityCaller, SigningKey> {
  const keys = Object.keys(CALLERS).map((caller) => [caller, signingKey(subkey(seed, `caller/${caller}`))])
  return Object.fromEntries(keys)
}

export function callerListOf(seed: Uint8Array): CallerList {
  const entries = Object.entries(callerKeys(seed)).map(([caller, { publicKey }]) => [
    caller,
    { key: publicKey, operations: CALLERS[caller as IdentityCaller].may },
  ])
  return { version: 2, callers: Object.fromEntries(entries) }
}

export function signCall(key: SigningKey, body: Uint8Array): string {
  const options = { headers: new Map([[ALG, EDDSA]]), context: CONTEXT, detached: true }
  return Buffer.from(encodeSign1(key, body, options)).toString('base64url')
}

export function isSignedBy(key: PublicKey, signature: string, body: Uint8Array): boolean {
  try {
    return decodeSign1(Buffer.from(signature, 'base64url'), CONTEXT, body).isSignedBy(key)
  } catch {
    return false
  }
}
