import * as z from 'zod/mini'
import { toHex } from '../bytes.ts'
import { canonicalBytes, Id, type Json } from '../canonical.ts'
import { bytesOf, type PublicKey, type SigningKey, verifySignature } from '../crypto/keys.ts'
import { PulseError } from '../errors.ts'
import { formatVersion } from '../parse.ts'
import { Instant } from '../time.ts'

export const DecisionId = z.string().check(z.regex(/^[0-9A-Z]{26}$/, 'expected a decision id'))

/** An object that was parsed from JSON. Its values are not checked, because they can only be JSON. */
export const JsonObject = z.record(z.string(), z.custom<Json>())

const UnsignedAction = z.object({
  type: z.literal('action'),
  version: formatVersion(1),
  network: Id,
  subject_id: z.string(),
  decision_id: DecisionId,
  action_type: z.string(),
  issued_at: Instant,
  expires_at: Instant,
  parameters: JsonObject,
  variant: z.nullable(z.string()),
  /** The rendered template, if the action has one. */
  message: z.optional(
    z.looseObject({
      locale: z.string(),
      text: z.string(),
      subject: z.optional(z.string()),
      html: z.optional(z.string()),
    }),
  ),
})
export type UnsignedAction = z.infer<typeof UnsignedAction>

/** The signature covers the canonical bytes of all other fields, including any that a later release adds. */
export const SignedAction = z.looseObject({
  ...UnsignedAction.shape,
  signature: z.string().check(z.regex(/^ed25519:[0-9a-f]{128}$/)),
})
export type SignedAction = z.infer<typeof SignedAction>

export function signAction(actionKey: SigningKey, action: UnsignedAction): SignedAction {
  return { ...action, signature: `ed25519:${toHex(actionKey.sign(canonicalBytes(action)))}` }
}

interface Expected {
  actionKey: PublicKey
  network: Id
  subject_id: string
  now: number
}

/** Throws `bad_signature`, `wrong_recipient` or `action_expired`. */
export function verifyAction({ signature, ...action }: SignedAction, expected: Expected): void {
  const name = `the action ${action.decision_id}`
  if (!verifySignature(expected.actionKey, canonicalBytes(action), bytesOf(signature)))
    throw new PulseError('bad_signature', `central did not sign ${name}`)
  if (action.network !== expected.network || action.subject_id !== expected.subject_id)
    throw new PulseError('wrong_recipient', `${name} is for another network or person`)
  if (expected.now >= Date.parse(action.expires_at))
    throw new PulseError('action_expired', `${name} expired at ${action.expires_at}`)
}
