import * as z from 'zod'
import { ItemIdentity, OptionalId } from './ids.ts'

// The items that a gateway puts in its batches beside a service's usual ones. Each has the key `gateway`.

/** The source of whatever reaches a gateway under a public write key. */
export const PUBLIC_SOURCE = 'public'

/** An ordinary item that came under a public write key. */
export const PublicItem = z.strictObject({ gateway: z.literal('public'), item: z.unknown() })
export type PublicItem = z.infer<typeof PublicItem>

const Time = z.int().min(-8e15).max(8e15)
const Values = z.record(z.string().max(128), z.unknown())

/**
 * What a sender says of a person with every message. Central remembers each sender's last statement, and acts only
 * on what has changed.
 */
export const StatementItem = z.strictObject({
  gateway: z.literal('statement'),
  identity: ItemIdentity,
  /** The name of the write key. */
  sender: z.string().max(64),
  is_public: z.literal(true).optional(),
  /** The message's anonymous id. Two devices that share a write key are told apart by it. */
  device: z.string().max(256).optional(),
  message_id: z.string().max(300),
  /** The message's time, as stated or as corrected, whichever is earlier. */
  at: Time,
  /** The same for the last of the request's messages that repeat this one. */
  until: Time.optional(),
  /** The corrected time, if that is later than the stated one. */
  corrected_at: Time.optional(),
  consent: z.record(z.string().max(128), z.boolean()).optional(),
  email: z.string().nullable().optional(),
  profile: Values.optional(),
  /** The fields of the event types that record traits, by type. */
  traits: z.record(z.string().max(160), Values).optional(),
  tenant: OptionalId,
})
export type StatementItem = z.infer<typeof StatementItem>

export const RefusalCount = z.strictObject({
  is_public: z.literal(true).optional(),
  event_type: z.string().max(160),
  reason: z.string().regex(/^[a-z_]{1,64}$/),
  detail: z.string().regex(/^[^\p{Cc}\p{Cs}]{0,200}$/u),
  count: z.int().min(1).max(1e9),
})
export type RefusalCount = z.infer<typeof RefusalCount>

/** What the gateway refused or dropped, so that `pulse rejections` can show it. */
export const RefusalsItem = z.strictObject({ gateway: z.literal('refusals'), counts: z.array(RefusalCount) })
export type RefusalsItem = z.infer<typeof RefusalsItem>
