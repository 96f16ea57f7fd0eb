import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify'
import * as z from 'zod'
import { type DocumentedResponse, jsonResponse } from '../../../daemon/http/openapi.ts'
import type { Api } from '../../../daemon/http/server.ts'
import { ErrorResponse } from '../../../protocols/admin/operation.ts'
import { PulseError } from '../../../protocols/errors.ts'
import type { Schema } from '../../../protocols/parse.ts'
import { SIGNATURE_HEADER } from '../../../protocols/telemetry/message.ts'

// Over HTTP a signed message is its JSON as the body, and its detached signature as a header.

/** A signature covers the bytes as they were sent, so these routes get their bodies unparsed. */
export function withRawJson(server: Api, addRoutes: (scope: FastifyInstance) => void): void {
  server.register(async (scope) => {
    scope.removeAllContentTypeParsers()
    scope.addContentTypeParser('application/json', { parseAs: 'buffer' }, (_request, body, done) =>
      done(null, body),
    )
    addRoutes(scope)
  })
}

export function signatureOf({ headers }: FastifyRequest): Uint8Array {
  const signature = headers[SIGNATURE_HEADER]
  if (typeof signature !== 'string')
    throw new PulseError('unauthorised', 'the Pulse-Signature header is missing')
  return Buffer.from(signature, 'base64url')
}

/**
 * Sends a signed reply. For an outcome of `later` it sets the status: 429 for a sender over its limit, and
 * otherwise 503.
 */
export function sendSigned(
  reply: FastifyReply,
  {
    status,
    reason,
    retry_after_seconds = 5,
  }: { status: string; reason?: string; retry_after_seconds?: number },
  body: Uint8Array,
  signature: Uint8Array,
): FastifyReply {
  if (status === 'later')
    reply.code(reason === 'rate_limited' ? 429 : 503).header('retry-after', retry_after_seconds)
  return reply
    .type('application/json')
    .header('cache-control', 'no-store')
    .header(SIGNATURE_HEADER, Buffer.from(signature).toString('base64url'))
    .send(body)
}

/** Documents a signed answer under each status. A request that is refused before it is read gets an unsigned error. */
export function signedResponses(statuses: number[], answer: Schema): Record<number, DocumentedResponse> {
  const description = `Central's answer, with its signature in the ${SIGNATURE_HEADER} header.`
  const orError = z.union([answer, ErrorResponse])
  return Object.fromEntries(
    statuses.map((status) => [status, jsonResponse(description, status < 400 ? answer : orError)]),
  )
}
