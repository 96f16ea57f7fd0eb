import type { FastifyReply } from 'fastify'
import { PulseError } from '../protocols/errors.ts'

/**
 * Returns a signal that aborts when the caller disconnects, so that no more long work is spent on the reply.
 */
export function disconnectSignal({ raw }: FastifyReply): AbortSignal {
  const controller = new AbortController()
  const abort = (): void => controller.abort(new PulseError('abandoned', 'the caller has left'))
  if (raw.closed) abort()
  else raw.once('close', abort)
  return controller.signal
}
