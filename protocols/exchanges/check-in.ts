import * as z from 'zod'
import { KIB } from '../bytes.ts'
import { Id } from '../canonical.ts'
import { formatVersion } from '../parse.ts'
import { type Signed, signed } from '../records/signed.ts'
import { SECOND } from '../time.ts'
import type { Exchange } from './wire.ts'

/** A process that has sent no check-in for this long counts as gone. */
export const CHECK_IN_LIFETIME = 6 * SECOND
/** How many processes with one peer key are told of each other. */
export const MAX_PROCESSES = 4

/**
 * Identifies a database commit: the `count`th by the writer `run`, at the time `at`. An older copy of the
 * database lacks it.
 */
export const CommitMark = z.strictObject({ run: z.uuid(), count: z.int().min(1), at: z.int() })
export type CommitMark = z.infer<typeof CommitMark>

/** The newest known commit of central's database, and of identity mapping's. */
export const CommitMarks = z.object({ central: CommitMark.optional(), identity: CommitMark.optional() })
export type CommitMarks = z.infer<typeof CommitMarks>

/** A process of central, and its uptime in milliseconds. */
const Moment = z.strictObject({ process: z.uuid(), uptime: z.int() })
export type Moment = z.infer<typeof Moment>

/** Central signs a check-in with its peer key, so the neighbour that returns it later cannot forge one. */
export const CheckIn = Moment.extend({
  type: z.literal('check_in'),
  version: formatVersion(1),
  network: Id,
  /** The latest check-ins that this process has seen from other processes with its key. */
  heard: z.array(Moment).max(MAX_PROCESSES),
  /**
   * The marks are left out until central has checked its databases against the ones that this neighbour
   * stores.
   */
  marks: CommitMarks.optional(),
})
export type CheckIn = z.infer<typeof CheckIn>
export const SignedCheckIn = signed(CheckIn)

const CheckInResponse = z.strictObject({
  /** The latest check-in of each other process that uses the same key. */
  others: z.array(SignedCheckIn).max(MAX_PROCESSES),
  /** The latest check-in that had commit marks. */
  kept: z.nullable(SignedCheckIn),
})
export type CheckInResponse = z.infer<typeof CheckInResponse>

/** From this exchange, central learns whether its folder is an old copy, or whether a copy of it is running. */
export const CHECK_IN: Exchange<Signed<CheckIn>, CheckInResponse> = {
  name: 'check-in',
  request: SignedCheckIn,
  response: CheckInResponse,
  maxRequestBytes: 2 * KIB,
  maxResponseBytes: 16 * KIB,
}
