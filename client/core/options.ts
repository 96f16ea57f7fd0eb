import * as z from 'zod/mini'
import { Id } from '../../protocols/canonical.ts'
import { PulseError } from '../../protocols/errors.ts'
import { describeIssue } from '../../protocols/parse.ts'
import { ChannelName, MAIN_CHANNEL } from '../../protocols/records/registry.ts'
import { MAX_BATCH_ITEMS } from '../../protocols/telemetry/batch.ts'
import type { GivenId } from '../../protocols/telemetry/ids.ts'
import { type Clock, DAY } from '../../protocols/time.ts'
import { readTerms, type Terms } from './terms.ts'

/** The shape of the `Contract` that `pulse contract gen` writes. */
export interface Contract {
  purposes: string
  events: Record<string, object>
  actions: Record<string, object>
}

/** Without a generated contract, any name and any field compiles. */
export interface Untyped extends Contract {
  events: Record<string, Record<string, unknown>>
  actions: Record<string, Record<string, unknown>>
}

/** The fields may be left out only if none is required. */
export type EventArguments<Fields, Options> =
  Record<never, never> extends Fields
    ? [fields?: Fields, options?: Options]
    : [fields: Fields, options?: Options]

export interface EventOptions {
  /** Your name for the event, so that emitting it again counts once. By default, a random one. */
  event_id?: GivenId | null
  /** When it happened, as a `Date` or as text with its zone. By default, now. */
  emitted_at?: Date | string | null
}

export interface ClientOptions {
  /** The network's id, from which everything else is verified. */
  network: string
  /** `pulse/main` by default. */
  channel?: string
  /** In Node, the folder in which events wait. A browser uses IndexedDB. */
  dir?: string
  /** When the buffer is larger than this, the oldest events are dropped. 50 MiB by default. */
  bufferMaxBytes?: number
  /** The most events in one batch. A full batch is sent at once. 100 by default, and 1,000 for a service. */
  maxBatchSize?: number
  /** How long an event waits at most, in milliseconds. 30 s by default, and 1 s for a service. */
  flushInterval?: number
  /** The `TERMS` that `pulse contract gen` writes. Events are checked against them until a contract is fetched. */
  terms?: string
  clock?: Clock
}

const ClientSettings = z.object({
  network: Id,
  channel: z._default(ChannelName, MAIN_CHANNEL),
  dir: z.optional(z.string()),
  bufferMaxBytes: z._default(z.int().check(z.minimum(1)), 50 * 1024 * 1024),
  maxBatchSize: z.int().check(z.minimum(1), z.maximum(MAX_BATCH_ITEMS)),
  flushInterval: z.number().check(z.minimum(1), z.maximum(DAY)),
})
export type ClientSettings = z.infer<typeof ClientSettings> & { clock: Clock; terms: Terms | undefined }

/** Validates an argument from the app. An invalid one is a programming error, so this throws. */
export function parseArgument<S extends z.ZodMiniType>(schema: S, value: unknown, what: string): z.output<S> {
  const { data, error } = schema.safeParse(value)
  if (error) throw new PulseError('usage', `${what}: ${describeIssue(error)}`, 'usage')
  return data
}

function termsOf({ terms }: ClientOptions): Terms | undefined {
  try {
    return terms === undefined ? undefined : readTerms(JSON.parse(terms))
  } catch {
    const message = 'give "terms" the TERMS that "pulse contract gen" of this release writes'
    throw new PulseError('usage', message, 'usage')
  }
}

export function settingsOf(
  options: ClientOptions,
  defaults: Pick<ClientSettings, 'maxBatchSize' | 'flushInterval'>,
): ClientSettings {
  const { maxBatchSize = defaults.maxBatchSize, flushInterval = defaults.flushInterval } = options
  const settings = parseArgument(
    ClientSettings,
    { ...options, maxBatchSize, flushInterval },
    "Pulse's options",
  )
  return { ...settings, terms: termsOf(options), clock: options.clock ?? Date.now }
}
