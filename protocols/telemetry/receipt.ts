import * as z from 'zod/mini'
import { Id } from '../canonical.ts'
import { formatVersion } from '../parse.ts'
import { Position } from '../records/registry.ts'
import { Instant } from '../time.ts'

export type RejectionReason =
  | 'malformed'
  | 'unknown_event_type'
  | 'unknown_purpose'
  | 'schema_violation'
  | 'source_not_allowed'
  | 'in_the_future'
  | 'consent_missing'
  | 'malformed_token'
  | 'consent_expired'
  | 'erased'
  | 'event_id_reused'
  | 'already_merged'
  | 'merge_not_allowed'

/**
 * The result of one item. A change of consent is `applied`, or `outdated` if a revocation overrides its
 * grant. A reader must accept reasons that it does not know.
 */
export const ItemResult = z.strictObject({
  status: z.enum(['accepted', 'duplicate', 'applied', 'outdated', 'sampled_out', 'rejected']),
  reason: z.optional(z.string().check(z.maxLength(64))),
  detail: z.optional(z.string()),
})
export type ItemResult = z.infer<typeof ItemResult>

/**
 * The result of a valid event that its type's sampling leaves out. It is not a failure, and the event is not
 * stored.
 */
export const SAMPLED_OUT: ItemResult = { status: 'sampled_out' }

export function rejected(reason: RejectionReason, detail?: string): ItemResult {
  // A thousand results must fit in one frame.
  return { status: 'rejected', reason, detail: detail?.slice(0, 160) }
}

export const inTheFuture = (key: 'emitted_at' | 'changed_at'): ItemResult =>
  rejected(
    'in_the_future',
    `${key} is over 60 s ahead of both the sender's clock and Pulse's; check it and its zone`,
  )

export const Outcome = z.discriminatedUnion('status', [
  z.object({ status: z.literal('processed'), results: z.array(ItemResult) }),
  z.object({ status: z.literal('resend'), resend_from: Position }),
  z.object({
    status: z.enum(['refused', 'later']),
    reason: z.string(),
    message: z.string(),
    retry_after_seconds: z.optional(z.number()),
  }),
])
export type Outcome = z.infer<typeof Outcome>

/** Central's answer to a batch, signed with its action key. */
export const BatchReceipt = z.intersection(
  z.object({ version: formatVersion(1), batch: Id, received_at: Instant }),
  Outcome,
)
export type BatchReceipt = z.infer<typeof BatchReceipt>
