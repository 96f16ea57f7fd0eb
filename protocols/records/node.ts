import * as z from 'zod/mini'
import { Id } from '../canonical.ts'
import { PublicKey } from '../crypto/keys.ts'
import { formatVersion } from '../parse.ts'
import { DAY, Instant } from '../time.ts'
import { ChannelName, MAX_CHANNELS } from './registry.ts'
import { text } from './signed.ts'

export const NODE_RECORD_LIFETIME = 7 * DAY
export const MAX_ADDRESSES = 16

export const Profile = z.enum(['edge', 'central'])
export type Profile = z.infer<typeof Profile>

/** Where a node can be reached, signed by its own peer key. It grants no authority. */
export const NodeRecord = z.strictObject({
  type: z.literal('node'),
  version: formatVersion(1),
  network: Id,
  key: PublicKey,
  profile: Profile,
  addresses: z.array(text(256)).check(z.maxLength(MAX_ADDRESSES)),
  channels: z.array(ChannelName).check(z.maxLength(MAX_CHANNELS)),
  /** Set if the node archives the audit log's headers. */
  archive: z.optional(z.literal(true)),
  issued_at: Instant,
})
export type NodeRecord = z.infer<typeof NodeRecord>
