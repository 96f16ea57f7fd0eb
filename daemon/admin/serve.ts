import { Readable } from 'node:stream'
import type { FastifyReply, FastifyRequest } from 'fastify'
import type * as z from 'zod'
import {
  type AdminOperation,
  type JsonOperation,
  type LineOf,
  type Progress,
  ProgressLine,
  type ResponseOf,
  type StreamOperation,
} from '../../protocols/admin/operation.ts'
import { disconnectSignal } from '../disconnect-signal.ts'
import { JSON_LINES_TYPE, JsonLines, toJsonLine } from '../http/json-lines.ts'
import { type DocumentedResponse, jsonResponse, textResponse } from '../http/openapi.ts'
import type { Api } from '../http/server.ts'
import { replyWithProgress } from './progress.ts'

type Parsed<O, Part extends string> = O extends Record<Part, infer Schema> ? z.output<Schema> : unknown

/** A request whose parts have passed the operation's schemas. */
export type ParsedRequest<O> = Pick<FastifyRequest, 'actor' | 'headers'> & {
  params: Parsed<O, 'params'>
  query: Parsed<O, 'query'>
  body: Parsed<O, 'body'>
}

/** A response that is too large to hold may be a stream of its JSON. */
type ResultOf<O> = O extends JsonOperation
  ? ResponseOf<O> | Readable
  : O extends StreamOperation
    ? JsonLines<LineOf<O>> | AsyncGenerator<LineOf<O>>
    : string | Buffer

/** The caller of long work. */
export interface Waiter {
  /** Aborts when the caller disconnects. */
  signal: AbortSignal
  /** Is there if the operation reports progress, and the caller wants to hear of it. */
  onProgress?: ((progress: Progress) => void) | undefined
}

type Handler<O> = (
  request: ParsedRequest<O>,
  reply: FastifyReply,
  waiter: Waiter,
) => ResultOf<O> | Promise<ResultOf<O>>

function responseOf(operation: AdminOperation): DocumentedResponse {
  if ('response' in operation) {
    const { description, content } = jsonResponse('The result.', operation.response)
    const lines = operation.reportsProgress && { [JSON_LINES_TYPE]: { schema: ProgressLine } }
    return { description, content: { ...content, ...lines } }
  }
  if ('mediaTypes' in operation) return textResponse('The text.', ...operation.mediaTypes)
  return {
    description: 'One value on each line.',
    content: { [JSON_LINES_TYPE]: { schema: operation.lines } },
  }
}

/**
 * Adds the route of a declared operation. The server checks the caller's roles, parses the request and records
 * it before `handler` runs. The compiler holds the handler's result to the declared response.
 */
export function serve<O extends AdminOperation>(
  admin: Api,
  operation: O,
  handler: NoInfer<Handler<O>>,
): void {
  const { method, path, summary, roles, credentials, recorded, params, query, body, bodyLimit } = operation
  const { statuses = [200] } = operation
  admin.route({
    method,
    url: path,
    bodyLimit,
    schema: {
      ...{ summary, roles, credentials, recorded },
      // Fastify warns of a part that is present and undefined.
      ...(params && { params }),
      ...(query && { querystring: query }),
      ...(body && { body }),
      responses: Object.fromEntries(statuses.map((status) => [status, responseOf(operation)])),
    },
    async handler(request, reply) {
      const signal = disconnectSignal(reply)
      const run = (onProgress?: Waiter['onProgress']) =>
        handler(request as ParsedRequest<O>, reply, { signal, onProgress })
      if ('reportsProgress' in operation && request.headers.accept?.includes(JSON_LINES_TYPE))
        return replyWithProgress(reply, signal, run)
      const result = await run()
      if (!('lines' in operation)) return reply.send(result)
      const lines =
        result instanceof JsonLines ? result : Readable.from(result as AsyncGenerator).map(toJsonLine)
      return reply.type(JSON_LINES_TYPE).send(lines)
    },
  })
}
