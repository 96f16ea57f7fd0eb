import { hash, timingSafeEqual } from 'node:crypto'
import type { FastifyInstance } from 'fastify'
import type { Log } from '../dht/log.ts'
import { PulseError } from '../protocols/errors.ts'
import { createHttpServer } from './http.ts'

const digest = (text: string): Buffer => hash('sha256', text, 'buffer')

/** The admin API. Every route wants the token, on loopback too: other users and web pages can reach it. */
export function createAdminServer(token: string, log: Log): FastifyInstance {
  const expected = digest(`Bearer ${token}`)
  return createHttpServer(log).addHook('onRequest', async ({ headers }) => {
    if (!timingSafeEqual(digest(headers.authorization ?? ''), expected)) {
      throw new PulseError(
        'unauthorised',
        "the admin token is missing or wrong; it is in the node's admin.token",
      )
    }
  })
}
