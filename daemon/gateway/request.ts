import { gunzipSync } from 'node:zlib'
import type { FastifyRequest } from 'fastify'
import { KIB } from '../../protocols/bytes.ts'
import { PulseError } from '../../protocols/errors.ts'

/** Segment's limits on a batch. */
export const MAX_REQUEST_BYTES = 500 * KIB
export const MAX_REQUEST_MESSAGES = 2500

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
