import { gunzipSync } from 'node:zlib'
import type { FastifyRequest } from 'fastify'
import { KIB, MIB } from '../../protocols/bytes.ts'
import { PulseError } from '../../protocols/errors.ts'
import { isSmall, MAX_MESSAGE_BYTES } from './messages/values.ts'

/** Segment's limits on a batch. */
export const MAX_REQUEST_BYTES = 500 * KIB
export const MAX_REQUEST_MESSAGES = 2500

/** A batch's context is read again for each message, so a small body could otherwise take seconds. */
const MAX_REPEATED_BYTES = 4 * MIB

/** Returns the bytes that a batch's context adds to its messages. Throws if that is too much. */
export function repeatedBytes(context: unknown, messages: number): number {
  const bytes = isSmall(context) ? JSON.stringify(context ?? null).length * messages : Infinity
  if (bytes <= MAX_REPEATED_BYTES) return bytes
  throw new PulseError(
    'too_large',
    `a batch's context has at most ${MAX_MESSAGE_BYTES / KIB} KB, and ${MAX_REPEATED_BYTES / MIB} MB when it is ` +
      'counted for each message; send a smaller one, or fewer messages',
    'usage',
  )
}

export const tooLarge = (limit: number): PulseError =>
  new PulseError('too_large', `the body is over ${limit / KIB} KB; send less in each request`, 'usage')

/** The write key in the `Authorization` header. A Bearer token is one only if the body gives none. */
export function writeKeyIn({ headers }: FastifyRequest, scheme: 'basic' | 'bearer'): string | undefined {
  const [name, value = ''] = headers.authorization?.trim().split(/ +/) ?? []
  if (name?.toLowerCase() !== scheme) return undefined
  return (scheme === 'basic' ? Buffer.from(value, 'base64').toString().split(':')[0] : value) || undefined
}

export function bytesOf({ body, headers }: FastifyRequest, limit: number): Buffer {
  const [sent, encoding] = [
    (body as Buffer | undefined) ?? Buffer.alloc(0),
    headers['content-encoding']?.toLowerCase(),
  ]
  if (!encoding || encoding === 'identity') return sent
  if (encoding !== 'gzip')
    throw new PulseError('unknown_encoding', 'Content-Encoding must be gzip, or left out')
  try {
    // This blocks for under a millisecond, and no later request can overtake this one meanwhile.
    return gunzipSync(sent, { maxOutputLength: limit })
  } catch (error) {
    throw error instanceof RangeError ? tooLarge(limit) : new PulseError('malformed', 'the body is not gzip')
  }
}

/** `trim` also removes a byte order mark. */
export const textOf = (bytes: Buffer): string => bytes.toString().trim()

const STRING_OR_NOT_FINITE = /("[^"\\]*(?:\\.[^"\\]*)*"?)|NaN|-?Infinity/g

/** Parses a body. Python writes NaN and Infinity, which are read as null, so that one of them costs no whole batch. */
export function jsonOf(text: string): unknown {
  try {
    return JSON.parse(text)
  } catch {
    try {
      return JSON.parse(text.replace(STRING_OR_NOT_FINITE, (_, string) => string ?? 'null'))
    } catch {
      // The parser's own message quotes the body.
      throw new PulseError('malformed', 'the body is not valid JSON')
    }
  }
}
