import cors from '@fastify/cors'
import type { FastifyError, FastifyRequest } from 'fastify'
import { isMapping } from '../../contracts/documents/source-node.ts'
import type { WriteKeyInfo } from '../../protocols/admin/write-keys.ts'
import { messageOf, PulseError } from '../../protocols/errors.ts'
import type { Log } from '../../protocols/runtime/log.ts'
import { type Clock, DAY, SECOND } from '../../protocols/time.ts'
import { limitFailures } from '../http/failure-limiter.ts'
import { proxyTest } from '../http/listener.ts'
import type { Api } from '../http/server.ts'
import { readSecret } from '../secrets.ts'
import { type Admission, TryLater } from './admission.ts'
import type { GatewayConfig } from './config.ts'
import type { Intake, IntakeAnswer, Sender } from './messages/intake.ts'
import { linesIn, takeLine } from './messages/lines.ts'
import { CALLS, type Call, SegmentMessages } from './messages/segment.ts'
import { MAX_MESSAGE_BYTES } from './messages/values.ts'
import { takeWebhook, verifyWebhook } from './messages/webhooks.ts'
import {
  bytesOf,
  jsonOf,
  MAX_REQUEST_BYTES,
  MAX_REQUEST_MESSAGES,
  repeatedBytes,
  textOf,
  tooLarge,
  writeKeyIn,
} from './request.ts'
import type { WriteKeys } from './write-keys.ts'

export interface RoutesInit {
  dir: string
  config: GatewayConfig
  writeKeys: WriteKeys
  admission: Admission
  /** Maps a request with `fill`, and resolves once what the contract keeps of it is on disk. */
  accept(sender: Omit<Sender, 'source'>, fill: (intake: Intake) => void): Promise<IntakeAnswer>
  clock: Clock
  log: Log
}

function requireFew(messages: unknown[]): void {
  if (messages.length > MAX_REQUEST_MESSAGES)
    throw new PulseError('too_large', `a request has at most ${MAX_REQUEST_MESSAGES} messages`, 'usage')
}

/** What a client that loads its settings needs in order to send here, and nothing to Segment. */
function settingsFor(apiKey: string, url: URL): object {
  const apiHost = `${url.host}${url.pathname.replace(/\/$/, '')}/v1`
  return {
    integrations: {
      'Segment.io': { apiKey, apiHost, protocol: url.protocol.slice(0, -1), retryQueue: true },
    },
    metrics: { sampleRate: 0, host: apiHost },
  }
}

function trackingRoutes(server: Api, { config, writeKeys, admission, accept }: RoutesInit): void {
  /** A key in the header is checked before the body is read. */
  const onRequest = async (request: FastifyRequest): Promise<void> => {
    const given = writeKeyIn(request, 'basic')
    admission.check(request, given !== undefined && writeKeys.require(given).public)
  }
  const keyOf = (request: FastifyRequest, inBody: unknown): WriteKeyInfo =>
    writeKeys.require(writeKeyIn(request, 'basic') ?? inBody ?? writeKeyIn(request, 'bearer'))
  const admit = (request: FastifyRequest, key: WriteKeyInfo, messages: unknown[], bytes: number) => {
    admission.check(request, key.public)
    if (key.public) admission.charge(request, Math.min(messages.length, MAX_REQUEST_MESSAGES), bytes)
    requireFew(messages)
    return { name: key.name, isPublic: key.public }
  }

  const segmentRoute = (names: string[], call?: Call): void => {
    const bodyLimit = call ? MAX_MESSAGE_BYTES : MAX_REQUEST_BYTES
    for (const name of names) {
      server.post(`/v1/${name}`, { bodyLimit, onRequest }, (request) => {
        const bytes = bytesOf(request, bodyLimit)
        const body = jsonOf(textOf(bytes))
        if (!isMapping(body)) throw new PulseError('malformed', 'the body must be a JSON object')
        const messages = call ? [body] : body.batch
        const first = Array.isArray(messages) && isMapping(messages[0]) ? messages[0] : undefined
        const key = keyOf(request, body.writeKey ?? first?.writeKey)
        if (!Array.isArray(messages))
          throw new PulseError('malformed', 'the body needs "batch", a list of messages')
        const size = bytes.length + (call ? 0 : repeatedBytes(body.context, messages.length))
        return accept(admit(request, key, messages, size), (intake) =>
          intake.each(messages, new SegmentMessages(intake, body, call).take),
        )
      })
    }
  }
  // The browser's and the phones' clients use a route's first letter, and older ones `import`.
  segmentRoute(['batch', 'b', 'import'])
  for (const call of CALLS) segmentRoute([call, call.charAt(0)], call)

  server.post('/v1/events', { bodyLimit: MAX_REQUEST_BYTES, onRequest }, (request) => {
    const bytes = bytesOf(request, MAX_REQUEST_BYTES)
    const { lines, writeKey } = linesIn(textOf(bytes))
    return accept(admit(request, keyOf(request, writeKey), lines, bytes.length), (intake) =>
      intake.each(lines, (line) => takeLine(intake, line)),
    )
  })

  server.get<{ Params: { key: string } }>('/v1/projects/:key/settings', ({ params, protocol, host }) => {
    writeKeys.require(params.key)
    const url = config.url ?? `${protocol}://${host}`
    if (!URL.canParse(url)) throw new PulseError('malformed', 'the Host header is not a host')
    return settingsFor(params.key, new URL(url))
  })
  // The clients' metrics about themselves are discarded.
  server.post('/v1/m', { bodyLimit: MAX_MESSAGE_BYTES }, () => ({ success: true }))
}

function webhookRoutes(server: Api, { dir, config, admission, accept, clock, log }: RoutesInit): void {
  for (const [name, { format, secret: ref }] of Object.entries(config.webhooks)) {
    const onRequest = async (request: FastifyRequest): Promise<void> => admission.check(request, false)
    server.post(`/v1/webhooks/${name}`, { bodyLimit: MAX_REQUEST_BYTES, onRequest }, async (request) => {
      // The secret is read each time, so that replacing its file needs no restart.
      const secret = await readSecret(ref, dir).catch((error: unknown) => {
        log.error({ webhook: name, error: messageOf(error) }, "cannot read a webhook's secret")
        throw new PulseError(
          'config',
          "the gateway cannot read this webhook's secret; see its log",
          'unknown',
        )
      })
      const bytes = bytesOf(request, MAX_REQUEST_BYTES)
      verifyWebhook(format, secret, bytes, request.headers, clock())
      const body = jsonOf(textOf(bytes))
      return accept({ name, isPublic: false }, (intake) =>
        intake.each([body], () => takeWebhook(intake, format, body, request.headers)),
      )
    })
  }
}

export function gatewayRoutes(server: Api, init: RoutesInit): void {
  // A page sends no cookie that the gateway reads, so any origin may ask, with or without credentials.
  server.register(cors, {
    origin: true,
    credentials: true,
    methods: ['GET', 'POST'],
    exposedHeaders: ['retry-after'],
    maxAge: DAY / SECOND,
  })
  server.register(async (scope) => {
    const routes = scope as Api
    limitFailures(routes, proxyTest(init.config.tls.proxies))
    // Browsers and Android send JSON as text/plain, and curl as a form.
    routes.removeAllContentTypeParsers()
    routes.addContentTypeParser('*', { parseAs: 'buffer' }, (_request, body, done) => done(null, body))
    routes.setErrorHandler((thrown: FastifyError | PulseError, request, reply) => {
      // Segment answers 400 to a body that is too large, and that is the status on which its clients drop one.
      const cause =
        thrown.code === 'FST_ERR_CTP_BODY_TOO_LARGE' ? tooLarge(request.routeOptions.bodyLimit) : thrown
      const { status, error } = server.describeFailure(cause, request)
      if (cause instanceof TryLater) reply.code(429).header('retry-after', Math.ceil(cause.delay / SECOND))
      else reply.code(status)
      // Segment's Python client reads `code` and `message`. Most of its versions retry whatever lacks them.
      return reply.send({ success: false, code: error.code, message: error.message, error })
    })
    trackingRoutes(routes, init)
    webhookRoutes(routes, init)
  })
}
