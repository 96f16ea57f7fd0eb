import type { AddressInfo } from 'node:net'
import {
  type FastifyBaseLogger,
  type FastifyError,
  type FastifyInstance,
  type FastifyTypeProvider,
  fastify,
  type RawReplyDefaultExpression,
  type RawRequestDefaultExpression,
  type RawServerDefault,
} from 'fastify'
import * as z from 'zod'
import type { Log } from '../dht/log.ts'
import { type Answer, messageOf, PulseError } from '../protocols/errors.ts'
import { describeIssue } from '../protocols/parse.ts'
import { SECOND } from '../protocols/time.ts'

/** `host:port`, with an IPv6 host in brackets. */
export const HostPort = z
  .string()
  .refine((text) => /^[^/@?#]+:\d+$/.test(text) && URL.canParse(`http://${text}`), {
    error: 'expected host:port, such as 127.0.0.1:7470',
  })

declare module 'fastify' {
  interface FastifySchema {
    /** What the route does, for the OpenAPI document. */
    summary?: string
  }
}

interface ZodTypes extends FastifyTypeProvider {
  validator: this['schema'] extends z.ZodType ? z.output<this['schema']> : unknown
}

/** A server whose routes give their `body`, `querystring` and `params` as zod schemas. */
export type Api = FastifyInstance<
  RawServerDefault,
  RawRequestDefaultExpression,
  RawReplyDefaultExpression,
  FastifyBaseLogger,
  ZodTypes
>

const STATUS_BY_ANSWER: Record<Answer, number> = { no: 409, usage: 400, unknown: 503 }
const STATUS_BY_CODE: Record<string, number> = {
  malformed: 400,
  unauthorised: 401,
  unknown_key: 401,
  bad_signature: 401,
  forbidden: 403,
  not_found: 404,
  no_route: 404,
}

/** A server whose errors are all `{error: {code, message, answer}}`. It never logs a request. */
export function createHttpServer(log: Log): Api {
  const server = fastify({
    forceCloseConnections: true,
    requestTimeout: 30 * SECOND,
  }).withTypeProvider<ZodTypes>()
  server.setValidatorCompiler<z.ZodType>(({ schema, httpPart }) => (input) => {
    const { data: value, error } = schema.safeParse(input)
    const what = httpPart === 'querystring' ? 'the query' : 'the request'
    return error ? { error: new PulseError('malformed', `${what}: ${describeIssue(error)}`) } : { value }
  })
  server.setNotFoundHandler(() => {
    throw new PulseError('no_route', 'there is no such route')
  })
  server.setErrorHandler((error: FastifyError, request, reply) => {
    if (error instanceof PulseError) {
      const { code, message, answer } = error
      return reply
        .code(STATUS_BY_CODE[code] ?? STATUS_BY_ANSWER[answer])
        .send({ error: { code, message, answer } })
    }
    const { statusCode = 500, message } = error
    if (statusCode < 500) {
      const code = statusCode === 413 ? 'too_large' : 'malformed'
      return reply.code(statusCode).send({ error: { code, message, answer: 'no' } })
    }
    log.error({ route: request.routeOptions.url, error: message }, 'a request failed')
    return reply
      .code(500)
      .send({ error: { code: 'internal', message: "see the node's log", answer: 'unknown' } })
  })
  return server
}

/** Returns the server's URL, with the port that it got. */
export async function listen(server: Api, hostPort: string): Promise<string> {
  const colon = hostPort.lastIndexOf(':')
  const host = hostPort.slice(0, colon)
  try {
    await server.listen({ host: host.replace(/^\[|\]$/g, ''), port: Number(hostPort.slice(colon + 1)) })
  } catch (error) {
    throw new PulseError('cannot_listen', `cannot listen on ${hostPort}: ${messageOf(error)}`)
  }
  return `http://${host}:${(server.server.address() as AddressInfo).port}`
}
