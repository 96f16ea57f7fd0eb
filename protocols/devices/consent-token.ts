import * as z from 'zod/mini'
import { blake3, encodeCbor, withCache } from '#primitives'
import { fromHex, toHex, toUtf8 } from '../bytes.ts'
import { ALG, decodeLabels, decodeSign1, EDDSA, encodeSign1, KID } from '../crypto/cose.ts'
import { bytesOf, type PublicKey, type SigningKey } from '../crypto/keys.ts'
import { PulseError } from '../errors.ts'
import { Bytes, parse } from '../parse.ts'
import { PurposeName } from '../telemetry/batch.ts'
import { CLOCK_TOLERANCE, HOUR, MINUTE, SECOND } from '../time.ts'
import { fromBase64url, toBase64url } from './base64url.ts'

// A device's signed statement that it held consent to a purpose: COSE_Sign1 over deterministic CBOR.

const CONSENT_TOKEN_LIFE = HOUR
const PURPOSE = 33

const bytes = (length: number) =>
  Bytes.check(z.refine((value) => value.length === length, `expected ${length} bytes`))
const Seconds = z.int().check(z.minimum(0))

const Claims = z.strictObject({
  exp: Seconds,
  gat: Seconds,
  gen: z.int().check(z.minimum(0), z.maximum(0xffff)),
  iat: Seconds,
  jti: bytes(16),
  nbf: z.optional(Seconds),
  pur: PurposeName,
  sub: bytes(32),
})

export interface ConsentClaim {
  subject_id: string
  generation: number
  purpose: string
  /**
   * The time of the grant in milliseconds, of which the token keeps whole seconds. Null for a grant by
   * default or one without a time.
   */
  granted_at: number | null
}

/** The name of a device key in tokens, and in central's tables. */
export const keyIdOf = (key: PublicKey): string => toHex(blake3(bytesOf(key)))

const digestOf = (subjectId: string): Uint8Array => fromHex(subjectId.replace('subj_', ''))
const seconds = (time: number): number => Math.floor(time / SECOND)

export function makeConsentToken(deviceKey: SigningKey, claim: ConsentClaim, now: number): string {
  const [kid, sub, iat] = [fromHex(keyIdOf(deviceKey.publicKey)), digestOf(claim.subject_id), seconds(now)]
  // The keys are in the order of RFC 8949 section 4.2.1, which the encoder keeps.
  const claims: z.infer<typeof Claims> = {
    exp: seconds(now + CONSENT_TOKEN_LIFE),
    gat: seconds(claim.granted_at ?? 0),
    gen: claim.generation,
    iat,
    jti: blake3(kid, sub, toUtf8(`${iat} ${claim.purpose}`)).slice(0, 16),
    pur: claim.purpose,
    sub,
  }
  const headers = new Map<number, unknown>([
    [ALG, EDDSA],
    [KID, kid],
    [PURPOSE, claim.purpose],
  ])
  return toBase64url(encodeSign1(deviceKey, encodeCbor(new Map(Object.entries(claims))), { headers }))
}

/** Returns the same token for ten minutes, so that central verifies its signature once for all the batches. */
export function currentConsentToken(deviceKey: SigningKey, claim: ConsentClaim, now: number): string {
  const since = Math.max(now - (now % (10 * MINUTE)), claim.granted_at ?? 0)
  return makeConsentToken(deviceKey, claim, Math.min(since, now))
}

interface Expected extends Pick<ConsentClaim, 'subject_id' | 'generation'> {
  deviceKey: PublicKey
  /** When the batch that carries the token was signed. It may have waited at a relay since. */
  signedAt: number
  now: number
}

const bad = (cause: string): PulseError => new PulseError('malformed_token', `the consent token ${cause}`)

/**
 * Runs the checks that do not depend on the time. The result is cached, because a device sends the same token
 * for a while.
 */
const signedClaims = withCache((keyAndToken: string): z.infer<typeof Claims> => {
  const split = keyAndToken.indexOf(' ')
  const [deviceKey, token] = [keyAndToken.slice(0, split) as PublicKey, keyAndToken.slice(split + 1)]
  const { headers, payload, isSignedBy } = decodeSign1(fromBase64url(token, 'the consent token'))
  const labels = decodeLabels(payload, 'the consent token')
  const claims = parse(Claims, Object.fromEntries(labels), 'the consent token')
  const kid = headers.get(KID)
  if (!(kid instanceof Uint8Array) || toHex(kid) !== keyIdOf(deviceKey)) throw bad('is of another device')
  if (headers.get(PURPOSE) !== claims.pur) throw bad('names two different purposes')
  if (!isSignedBy(deviceKey)) throw bad('has an invalid signature')
  return claims
})

/** Returns the purpose and the time of the grant that the token vouches for, or throws with the cause. */
export function verifyConsentToken(
  token: string,
  expected: Expected,
): { purpose: string; grantedAt: number } {
  const { deviceKey, subject_id, generation, signedAt, now } = expected
  const { exp, gat, gen, iat, nbf = iat, pur, sub } = signedClaims(`${deviceKey} ${token}`)
  // A new salt unlinks the earlier pseudonyms, so a token from an earlier generation is checked only by its
  // key.
  if (gen > generation || (gen === generation && toHex(sub) !== toHex(digestOf(subject_id))))
    throw bad('is for another subject')
  if (exp <= iat || (exp - iat) * SECOND > CONSENT_TOKEN_LIFE) throw bad('must live, and an hour at most')
  if (Math.max(iat, nbf) * SECOND > Math.min(now, signedAt) + CLOCK_TOLERANCE) throw bad('is not valid yet')
  if (exp * SECOND <= signedAt - CLOCK_TOLERANCE) throw bad('had expired when the batch was signed')
  return { purpose: pur, grantedAt: gat * SECOND }
}
