import type * as z from 'zod/mini'
import { isMapping } from '../../../contracts/documents/source-node.ts'
import { KIB } from '../../../protocols/bytes.ts'
import { describeIssue } from '../../../protocols/parse.ts'
import {
  EventId,
  type Identity,
  PLACEHOLDER_ID,
  PLACEHOLDER_IDENTITY,
  RealIdentity,
} from '../../../protocols/telemetry/ids.ts'
import { Timestamp } from '../../../protocols/timestamps.ts'

// Reads the values that every message has. The usual spelling of each takes a shortcut, and any other goes through
// the schema that files and batches use.

/** Why one message is refused. It is thrown, and is no `Error`, because a stack trace would cost more than the message. */
export class Refusal {
  constructor(
    readonly reason: string,
    /** For the sender. It never quotes a value. */
    readonly detail: string,
    /** What `pulse rejections` shows. */
    readonly counted: { eventType?: string; detail?: string } = {},
  ) {}
}

export const malformed = (key: string, problem: string): Refusal =>
  new Refusal('malformed', `${key}: ${problem}`, { detail: key })

function parsed<T>(schema: z.ZodMiniType<T>, key: string, value: unknown): T {
  const { data, error } = schema.safeParse(value)
  if (error) throw malformed(key, value == null ? 'is missing' : describeIssue(error))
  // Bytes that are not UTF-8 were read as this character, so two different ids could look alike.
  if (String(data).includes('\uFFFD')) throw malformed(key, 'is not UTF-8')
  return data
}

const VISIBLE_ASCII = /^[!-~]{1,256}$/

export function readIdentity(key: string, value: unknown): Identity {
  const isPlain = typeof value === 'string' && VISIBLE_ASCII.test(value) && !PLACEHOLDER_IDENTITY.test(value)
  return isPlain ? (value as Identity) : parsed(RealIdentity, key, value)
}

/** Libraries send null, an empty text or the word "null" for an id that they do not have. */
export function readOptionalIdentity(key: string, value: unknown): Identity | undefined {
  if (value == null) return undefined
  if (typeof value !== 'string' || value.length > 256) return parsed(RealIdentity, key, value)
  if (PLACEHOLDER_IDENTITY.test(value)) return undefined
  return VISIBLE_ASCII.test(value) ? (value as Identity) : parsed(RealIdentity, key, value)
}

export function readEventId(key: string, value: unknown): string {
  const isPlain = typeof value === 'string' && VISIBLE_ASCII.test(value) && !PLACEHOLDER_ID.test(value)
  return isPlain ? value : parsed(EventId, key, value)
}

/** UTC, on a day that every month has. */
const USUAL_TIME =
  /^\d{4}-(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])T(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,9})?Z$/

/** Returns the time in the form of RFC 3339. */
export function readTime(key: string, value: unknown): string {
  return typeof value === 'string' && USUAL_TIME.test(value) ? value : parsed(Timestamp, key, value)
}

export const MAX_MESSAGE_BYTES = 32 * KIB
const MAX_DEPTH = 64

/** The most bytes that a value can take as JSON, found without writing it. It is infinite if the value nests too deep. */
function sizeBound(value: unknown, depth: number): number {
  if (typeof value === 'string') return 6 * value.length + 3
  if (typeof value !== 'object' || value === null) return 26
  if (depth === MAX_DEPTH) return Infinity
  let size = 3
  if (isMapping(value)) for (const key in value) size += 6 * key.length + 3 + sizeBound(value[key], depth + 1)
  else for (const each of value as unknown[]) size += sizeBound(each, depth + 1)
  return size
}

export function isSmall(value: unknown): boolean {
  const bound = sizeBound(value, 0)
  if (bound <= MAX_MESSAGE_BYTES) return true
  return bound < Infinity && Buffer.byteLength(JSON.stringify(value)) <= MAX_MESSAGE_BYTES
}

export function requireSmall(message: unknown): void {
  if (isSmall(message)) return
  const detail = `a message has at most ${MAX_MESSAGE_BYTES / KIB} KB, and nests at most ${MAX_DEPTH} deep`
  throw new Refusal('too_large', detail)
}
