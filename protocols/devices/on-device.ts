import * as z from 'zod'
import { Ulid } from '../audit/header.ts'
import { Id } from '../canonical.ts'
import { formatVersion } from '../parse.ts'
import { DAY, Instant } from '../time.ts'
import { JsonObject } from './action.ts'

// The params of the calls `decided` and `aggregate`. They are in their own file, so that only the apps that
// make these calls bundle them.

/** A device that has not verified the channel for this long runs no rules: it could have missed a halt. */
export const MAX_UNVERIFIED = 30 * DAY
export const MAX_DECISION_BYTES = 16 * 1024

const Time = z
  .int()
  .min(0)
  .max(2 ** 47)
const Name = z.string().max(256)

/** A decision that a client rule made, with all that central needs in order to make it again. */
export const DeviceDecision = z.strictObject({
  version: formatVersion(1),
  /** The time in this ULID is the snapshot's `now`. */
  decision_id: Ulid,
  contract_id: Id,
  rule_id: Name,
  params: JsonObject,
  variant: Name.nullable(),
  snapshot: z.strictObject({
    now: Time,
    event: z.strictObject({ type: Name, emitted_at: Time, fields: JsonObject }),
    features: JsonObject,
    subject: z.optional(JsonObject),
    consent: z.record(Name, z.boolean()),
    issued: z.record(Name, Time),
    paused: z.array(Name).readonly().optional(),
  }),
})
export type DeviceDecision = z.infer<typeof DeviceDecision>

/** One metric over one period, clamped and with noise added. The report's size reveals nothing more. */
export const NoisyReport = z.strictObject({
  version: formatVersion(1),
  /** A hash of the metric's definition, purpose, period and clamp. */
  fingerprint: z.string().regex(/^[0-9a-f]{16}$/),
  period_end: Instant,
  value: z.int(),
})
export type NoisyReport = z.infer<typeof NoisyReport>
