import * as z from 'zod'
import type { Json } from '../canonical.ts'
import { MAX_BUNDLE_ARTIFACTS, MAX_BUNDLE_BYTES } from '../manifest.ts'
import { ChannelName } from '../records/registry.ts'
import { Identity } from '../telemetry/ids.ts'

// Schemas that the operations of several domains share.

export const Line = z.string().regex(/^[^\p{Cc}\p{Cs}]{1,1000}$/u, 'expected one line of text')

/** Without `channel`, central uses the first channel that it acts on. */
export const OnChannel = z.strictObject({ channel: z.optional(ChannelName) })

/** An identity is sent in a body and never in a URL, where proxies would log it. */
export const OfPerson = z.strictObject({ identity: Identity })

/** The `next` of the previous page, in a listing that is ordered by decision id. */
export const AfterDecision = z.string().regex(/^\w*$/).default('')

/** A whole number in a query string. */
export const QueryInteger = z.coerce.number<number>().int()

/** The canonical text of a bundle's manifest and of each of its documents. */
export const ArtifactTexts = z.array(z.string()).max(MAX_BUNDLE_ARTIFACTS)

/** A request that carries a bundle has room for its escaping as JSON. */
export const BUNDLE_BODY_LIMIT = 3 * MAX_BUNDLE_BYTES

/** The most rows that one request may name or ask for. */
export const MAX_ROWS = 1000

export const AnyJson = z.custom<Json>()
export const Counts = z.record(z.string(), z.number())
export const Interval = z.tuple([z.number(), z.number()])
export type Interval = z.infer<typeof Interval>
