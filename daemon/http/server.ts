import {
  type FastifyBaseLogger,
  type FastifyError,
  type FastifyInstance,
  fastify,
  type RawReplyDefaultExpression,
  type RawRequestDefaultExpression,
  type RawServerDefault,
} from 'fastify'
import type { ZodTypeProvider } from 'fastify-type-provider-zod'
import type * as z from 'zod'
import { type Answer, PulseError } from '../../protocols/errors.ts'
import { describeIssue } from '../../protocols/parse.ts'
import type { Log } from '../../protocols/runtime/log.ts'

/** A server whose routes give their `body`, `querystring` and `params` as zod schemas. */
export type Api = FastifyInstance<
  RawServerDefault,
  RawRequestDefaultExpression,
  RawReplyDefaultExpression,
  FastifyBaseLogger,
  ZodTypeProvider
>

declare module 'fastify' {
  interface FastifyInstance {
    /** Says what a caller is told of an error. An unexpected one goes to the log instead. */
    describeFailure(
      error: unknown,
      request: FastifyRequest,
    ): { status: number; error: { code: string; message: string; answer: Answer } }
  }
}

const STATUS_BY_ANSWER: Record<Answer, number> = { no: 409, usage: 400, unknown: 503 }
const STATUS_BY_CODE: Record<string, number> = {
  malformed: 400,
  unauthorised: 401,
  unknown_key: 401,
  bad_signature: 401,
  forbidden: 403,
  not_found: 404,
  no_route: 404,
  unknown_encoding: 415,
  too_many_failures: 429,
}

/**
 * Requests are checked by zod, and responses are plain JSON. Unless it is given both compilers, Fastify loads Ajv
 * and fast-json-stringify, which would only cost a node memory.
 */
const schemaController = {
  compilersFactory: { buildValidator: noJsonSchemas, buildSerializer: noJsonSchemas },
}

function noJsonSchemas(): never {
  throw new Error('a route has a JSON Schema, but this server takes only zod schemas of requests')
}

/**
 * Makes a server that answers every failure with an `ErrorResponse`. It never logs a request, and it trusts
 * `X-Forwarded-For` only from `proxies`.
 */
export function createHttpServer(log: Log, proxies: string[] = []): Api {
  const trustProxy = proxies.length > 0 && proxies
  const server = fastify({
    exposeHeadRoutes: false,
    trustProxy,
    schemaController,
  }).withTypeProvider<ZodTypeProvider>()
  server.setValidatorCompiler<z.ZodType>(({ schema, httpPart }) => (input) => {
    const { data: value, error } = schema.safeParse(input)
    const what = httpPart === 'querystring' ? 'the query' : 'the request'
    return error ? { error: new PulseError('malformed', `${what}: ${describeIssue(error)}`) } : { value }
  })
  server.setNotFoundHandler(() => {
    throw new PulseError('no_route', 'there is no such route')
  })
  server.decorate('describeFailure', (error, request) => {
    if (error instanceof PulseError) {
      const { code, message, answer } = error
      return { status: STATUS_BY_CODE[code] ?? STATUS_BY_ANSWER[answer], error: { code, message, answer } }
    }
    const { statusCode: status = 500, message } = error as FastifyError
    if (status < 500)
      return { status, error: { code: status === 413 ? 'too_large' : 'malformed', message, answer: 'no' } }
    log.error({ route: request.routeOptions.url, error: message }, 'a request failed')
    return { status: 500, error: { code: 'internal', message: "see the node's log", answer: 'unknown' } }
  })
  server.setErrorHandler((cause, request, reply) => {
    const { status, error } = server.describeFailure(cause, request)
    return reply.code(status).send({ error })
  })
  return server
}
