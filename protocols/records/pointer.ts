import * as z from 'zod/mini'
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
    previous_hash: z.nullable(Id),
    current_contract: z.nullable(Id),
    previous_contract: z.nullable(Id),
    effective_from: Instant,
    expires: z.nullable(Instant),
    /** How long the versions that this pointer supersedes are still accepted. */
    grace_days: z.optional(z.int().check(z.minimum(0), z.maximum(3650))),
    halt: z.boolean(),
    rollback: z.boolean(),
    reason: z.optional(text(1000)),
  })
  .check(
    z.refine(
      ({ halt, current_contract, expires }) =>
        halt === (current_contract === null) && halt === (expires === null),
      'a halt has no contract and no expiry, and any other pointer has both',
    ),
    z.refine(({ halt, rollback }) => !(halt && rollback), 'a halt cannot also be a rollback'),
    z.refine(
      ({ halt, rollback, reason }) => reason || !(halt || rollback),
      'a halt or a rollback needs a reason',
    ),
    z.refine(({ effective_from, expires }) => expires === null || expires > effective_from, {
      error: 'it would expire before it takes effect',
    }),
  )
export type Pointer = z.infer<typeof Pointer>

/** The newest contract up to and including a pointer: its successor's `previous_contract`. */
export function lastContract(pointer: Pointer | undefined): Id | null {
  return pointer?.current_contract ?? pointer?.previous_contract ?? null
}
