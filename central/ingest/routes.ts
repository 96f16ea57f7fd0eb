import type { Api } from '../../daemon/http.ts'
import { PulseError } from '../../protocols/errors.ts'
import { Batch, MAX_BATCH_BYTES } from '../../protocols/telemetry/batch.ts'
import { SIGNATURE_HEADER } from '../../protocols/telemetry/message.ts'
import type { Intake } from './intake.ts'
import { unpack } from './unpack.ts'

const HTTP_STATUS = { processed: 207, resend: 409, refused: 422, later: 503 } as const

export function ingestRoutes(server: Api, intake: Intake): void {
  server.register(async (scope) => {
    // The signature covers the bytes as they were before any packing, so they are parsed only after it is checked.
    scope.removeAllContentTypeParsers()
    scope.addContentTypeParser('application/json', { parseAs: 'buffer' }, (_request, body, done) =>
      done(null, body),
    )

    scope.post<{ Body?: Buffer }>(
      '/api/events/ingest',
      {
        bodyLimit: MAX_BATCH_BYTES,
        schema: { summary: 'Send a batch of events and changes of consent', signedBody: Batch },
      },
      async (request, reply) => {
        const signature = request.headers[SIGNATURE_HEADER]
        if (typeof signature !== 'string')
          throw new PulseError('unauthorised', 'the Pulse-Signature header is missing')
        const batch = request.body && (await unpack(request.body, request.headers['content-encoding']))
        const { outcome, body } = await intake.accept(Buffer.from(signature, 'base64url'), batch)
        if (outcome.status === 'later') reply.header('retry-after', 5)
        return reply
          .code(HTTP_STATUS[outcome.status])
          .type('application/json')
          .header(SIGNATURE_HEADER, Buffer.from(intake.sign(body, true)).toString('base64url'))
          .send(body)
      },
    )
  })
}
