import * as z from 'zod/mini'
import { Id } from '../canonical.ts'
import { PublicKey } from '../crypto/keys.ts'
import { SealingKey } from '../crypto/sealing-key.ts'
import { formatVersion } from '../parse.ts'
import { Instant } from '../time.ts'
import { MAX_KEYS, text } from './signed.ts'

export const MAX_CHANNELS = 32
export const MAIN_CHANNEL = 'pulse/main'

export const ChannelName = z
  .string()
  .check(
    z.maxLength(64),
    z.regex(/^[a-z0-9-]+(\/[a-z0-9][a-z0-9._-]*)+$/, 'expected a channel name such as pulse/main'),
  )

export const Source = z
  .string()
  .check(z.regex(/^[a-z][a-z0-9_-]{0,31}$/, 'expected a lowercase name such as billing'))

export const Position = z.int().check(z.minimum(1))

export const NamedKey = z.strictObject({ name: text(64), key: PublicKey })
export type NamedKey = z.infer<typeof NamedKey>

/** Keys, and how many different ones of them must sign. */
export interface Quorum {
  threshold: number
  keys: NamedKey[]
}

const quorum = {
  threshold: z.int().check(z.minimum(1)),
  keys: z.array(NamedKey).check(z.maxLength(MAX_KEYS)),
}
const isReachable = ({ threshold, keys }: Quorum): boolean =>
  new Set(keys.map(({ key }) => key)).size >= threshold
const UNREACHABLE = 'the threshold is higher than the number of different keys'

const Channel = z
  .strictObject({
    ...quorum,
    halt_threshold: z.optional(z.int().check(z.minimum(1))),
    pin: z.optional(z.strictObject({ monotonic_seq: Position, id: Id })),
  })
  .check(
    z.refine(isReachable, UNREACHABLE),
    z.refine(({ threshold, halt_threshold = 1 }) => halt_threshold <= threshold, {
      error: 'halting may not need more signatures than any other change',
    }),
  )

export const CentralKeys = z.strictObject({
  peer_keys: z.array(PublicKey).check(z.minLength(1), z.maxLength(MAX_KEYS)),
  action_key: PublicKey,
  sealing_key: SealingKey,
  audit_key: PublicKey,
})
export type CentralKeys = z.infer<typeof CentralKeys>

/** Who may sign what. The first registry's id is the network's. */
export const Registry = z
  .strictObject({
    type: z.literal('registry'),
    version: formatVersion(1),
    network: z.optional(Id),
    number: Position,
    previous_hash: z.nullable(Id),
    issued_at: Instant,
    note: z.optional(text(1000)),
    anchors: z.strictObject(quorum).check(z.refine(isReachable, UNREACHABLE)),
    channels: z
      .record(ChannelName, Channel)
      .check(
        z.refine(
          (channels) => Object.keys(channels).length <= MAX_CHANNELS,
          `at most ${MAX_CHANNELS} channels`,
        ),
      ),
    central: CentralKeys,
    audit_pin: z.optional(z.strictObject({ epoch: Position, id: Id })),
    witnesses: z
      .strictObject({ ...quorum, threshold: z.int().check(z.minimum(0)) })
      .check(z.refine(isReachable, UNREACHABLE)),
    /**
     * Each service may send events for anyone. One with `acts_for_people` may also pair their devices, and
     * export and erase them.
     */
    services: z
      .array(z.extend(NamedKey, { source: Source, acts_for_people: z.optional(z.literal(true)) }))
      .check(
        z.maxLength(256),
        z.refine((all) => new Set(all.map(({ key }) => key)).size === all.length, 'a key is listed twice'),
      ),
  })
  .check(
    z.refine(({ number, network }) => (number === 1) === (network === undefined), {
      error: 'every registry but the first names its network',
    }),
  )
export type Registry = z.infer<typeof Registry>
