import cors from '@fastify/cors'
import * as z from 'zod'
import type { Api } from '../../../../daemon/http/server.ts'
import { Call, MAX_CALL_BYTES, replyWith } from '../../../../protocols/devices/call.ts'
import { OPERATIONS, type OperationName } from '../../../../protocols/devices/operations.ts'
import { SIGNATURE_HEADER } from '../../../../protocols/telemetry/message.ts'
import { DAY, SECOND } from '../../../../protocols/time.ts'
import { sendSigned, signatureOf, signedResponses, withRawJson } from '../../../events/ingest/signed-http.ts'
import type { CallReceiver } from './call-receiver.ts'

const STATUS_BY_REASON: Record<string, number> = {
  malformed: 400,
  unknown_key: 401,
  bad_signature: 401,
  forbidden: 403,
  not_found: 404,
}

const STATUSES = [200, ...Object.values(STATUS_BY_REASON), 422, 429, 503]

export function callRoutes(server: Api, calls: CallReceiver): void {
  withRawJson(server, (scope) => {
    for (const operation of Object.keys(OPERATIONS) as OperationName[]) {
      const { path, summary, params, result } = OPERATIONS[operation]
      const schema = {
        summary,
        signedBody: z.strictObject({ ...Call.shape, operation: z.literal(operation), params }),
        responses: signedResponses(STATUSES, replyWith(result)),
      }
      scope.post<{ Body?: Buffer }>(path, { bodyLimit: MAX_CALL_BYTES, schema }, async (request, reply) => {
        const disconnected = new AbortController()
        reply.raw.once('close', () => disconnected.abort())
        const incoming = {
          message: signatureOf(request),
          detachedBody: request.body,
          operation,
          signal: disconnected.signal,
        }
        const { outcome, body } = await calls.answer(incoming)
        const code = outcome.status === 'ok' ? 200 : (STATUS_BY_REASON[outcome.reason] ?? 422)
        return sendSigned(reply.code(code), outcome, body, calls.sign(body, true))
      })
    }
  })
}

/**
 * Sets up CORS. Requests carry a signature and no cookie, so this only decides which origins may read the
 * answers.
 */
export function allowOrigins(server: Api, origins: string[]): void {
  if (origins.length === 0) return
  server.register(cors, {
    origin: origins,
    methods: ['GET', 'POST'],
    allowedHeaders: ['content-type', 'content-encoding', SIGNATURE_HEADER],
    exposedHeaders: [SIGNATURE_HEADER, 'retry-after'],
    maxAge: DAY / SECOND,
  })
}
