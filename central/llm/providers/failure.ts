import * as z from 'zod'
import { PulseError } from '../../../protocols/errors.ts'

/** A reply that is longer than any model's. */
export class Oversized extends Error {}

const statusOf = (error: unknown): number | undefined => (error as { status?: number } | undefined)?.status

/** A provider's own words are left out, since they may quote the key or the prompt. */
export function failureOf(error: unknown, isTimedOut: boolean): PulseError {
  const failure = (code: string, message: string): PulseError => new PulseError(code, message, 'unknown')
  const status = statusOf(error)
  if (isTimedOut)
    return failure('llm_timeout', 'the provider did not answer in time; see central.llm.timeout_seconds')
  if ([z.ZodError, SyntaxError, Oversized].some((kind) => error instanceof kind))
    return failure(
      'llm_malformed',
      'the reply is not in the protocol of central.llm.provider; check it and the url',
    )
  if (status === undefined)
    return failure('llm_unreachable', 'the provider cannot be reached, or hung up; check central.llm.url')
  const answered = `the provider answered ${status}`
  if (status === 401 || status === 403)
    return failure('llm_key_refused', `${answered}; check central.llm.api_key`)
  if (status === 429 || status >= 500) return failure('llm_busy', `${answered}; try again later`)
  return failure(
    'llm_rejected',
    `${answered}; check central.llm.url and model, and that the model takes tools`,
  )
}

const NEVER_CONNECTED = ['ECONNREFUSED', 'ENOTFOUND', 'EAI_AGAIN']

/** Whether a failed call surely cost nothing: the server refused it, or was never reached. */
export function isFree(error: unknown): boolean {
  if (!(error instanceof Error)) return false
  const { code = '' } = error as NodeJS.ErrnoException
  return statusOf(error) !== undefined || NEVER_CONNECTED.includes(code) || isFree(error.cause)
}
