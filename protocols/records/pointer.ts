import * as z from 'zod'
import { Id } from '../canonical.ts'
import { formatVersion } from '../parse.ts'
import { Instant } from '../time.ts'
import { ChannelName, Position } from './registry.ts'
import { text } from './signed.ts'

export const DEFAULT_LIFETIME_DAYS = 90
export const DEFAULT_GRACE_DAYS = 30

/** Names the bundle in force on a channel, or halts the channel. */
export const Pointer = z
  .strictObject({
    type: z.literal('pointer'),
    version: formatVersion(1),
    network: Id,
    channel: ChannelName,
    monotonic_seq: Position,
    previous_hash: Id.nullable(),
    current_contract: Id.nullable(),
    previous_contract: Id.nullable(),
    effective_from: Instant,
    expires: Instant.nullable(),
    /** How long the versions that this pointer supersedes are still accepted. */
    grace_days: z.int().min(0).max(3650).optional(),
    halt: z.boolean(),
    rollback: z.boolean(),
    reason: text(1000).optional(),
  })
  .refine(
    ({ halt, current_contract, expires }) =>
      halt === (current_contract === null) && halt === (expires === null),
    'a halt has no contract and no expiry, and any other pointer has both',
  )
  .refine(({ halt, rollback }) => !(halt && rollback), 'a halt cannot also be a rollback')
  .refine(
    ({ halt, rollback, reason }) => reason || !(halt || rollback),
    'a halt or a rollback needs a reason',
  )
  .refine(({ effective_from, expires }) => expires === null || expires > effective_from, {
    error: 'it would expire before it takes effect',
  })
export type Pointer = z.infer<typeof Pointer>

/** The newest contract up to and including a pointer: its successor's `previous_contract`. */
export function lastContract(pointer: Pointer | undefined): Id | null {
  return pointer?.current_contract ?? pointer?.previous_contract ?? null
}
