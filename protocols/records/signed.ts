import * as z from 'zod/mini'
import { concat, toHex, toUtf8 } from '../bytes.ts'
import { canonicalBytes, type Id, idOfBytes } from '../canonical.ts'
import { bytesOf, PublicKey, type SigningKey, verifySignature } from '../crypto/keys.ts'

const DOMAIN = toUtf8('pulse/record/v1\n')

/** The most keys in one role. A registry needs the signatures of two roles: old anchors and new. */
export const MAX_KEYS = 32

/** Text that a person wrote. A lone surrogate has no UTF-8 form, and so no canonical one. */
export function text(maxLength: number): z.ZodMiniString<string> {
  return z.string().check(
    z.minLength(1),
    z.maxLength(maxLength),
    z.refine((value) => value.isWellFormed(), 'is not valid Unicode'),
  )
}

export const Signature = z.strictObject({
  signer: PublicKey,
  sig: z
    .string()
    .check(z.regex(/^ed25519:[0-9a-f]{128}$/, 'expected "ed25519:" and 128 lowercase hex digits')),
})
export type Signature = z.infer<typeof Signature>

export interface Signed<Payload> {
  payload: Payload
  signatures: Signature[]
}

export function signed<P extends z.ZodMiniType>(payload: P) {
  return z.strictObject({ payload, signatures: z.array(Signature).check(z.maxLength(2 * MAX_KEYS)) })
}

/** A record whose every signature was checked: one for each signer, sorted. */
export interface Verified<Payload> extends Signed<Payload> {
  id: Id
}

export function signatureOf(payload: object, key: SigningKey): Signature {
  return { signer: key.publicKey, sig: `ed25519:${toHex(key.sign(concat(DOMAIN, canonicalBytes(payload))))}` }
}

export function sign<P extends object>(payload: P, ...keys: SigningKey[]): Signed<P> {
  return { payload, signatures: keys.map((key) => signatureOf(payload, key)) }
}

/**
 * Keeps the valid signatures by `signers` and drops all others. `earlier` gives the signatures already
 * verified for an id, which are merged in and not checked again.
 */
export function verify<P>(
  { payload, signatures }: Signed<P>,
  signers: Pick<ReadonlySet<PublicKey>, 'has'>,
  earlier: (id: Id) => Signature[] | undefined = () => [],
): Verified<P> {
  const bytes = canonicalBytes(payload)
  const id = idOfBytes(bytes)
  const message = concat(DOMAIN, bytes)
  const kept = [...(earlier(id) ?? [])]
  for (const signature of signatures) {
    const { signer, sig } = signature
    if (!signers.has(signer) || kept.some((other) => other.signer === signer)) continue
    if (verifySignature(signer, message, bytesOf(sig))) kept.push(signature)
  }
  return { id, payload, signatures: kept.sort((a, b) => (a.signer < b.signer ? -1 : 1)) }
}

/** Strips a record to its payload and signatures, which is how it is stored and sent. */
export function toSigned<P>({ payload, signatures }: Signed<P>): Signed<P> {
  return { payload, signatures }
}

export function encodeRecord(record: Signed<unknown>): Uint8Array {
  return toUtf8(JSON.stringify(toSigned(record)))
}
