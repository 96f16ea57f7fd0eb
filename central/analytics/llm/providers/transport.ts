import { SECOND } from '../../../../protocols/time.ts'
import { retryAfter } from '../../../actions/dispatch/http.ts'
import type { LlmConfig } from '../config.ts'
import { isFree, isOutOfCredit, OversizedReplyError } from './failure.ts'

const PROTOCOL_HEADERS = ['accept', 'content-type', 'user-agent', 'anthropic-version']

const LONGEST_WAIT = 4 * SECOND

/** This is many times the longest reply that `max_output_tokens` allows. */
export const MAX_REPLY_BYTES = 4 * 2 ** 20

function capped(): TransformStream<Uint8Array, Uint8Array> {
  let bytes = 0
  return new TransformStream({
    transform(chunk, stream) {
      bytes += chunk.length
      if (bytes > MAX_REPLY_BYTES) throw new OversizedReplyError()
      stream.enqueue(chunk)
    },
  })
}

/**
 * Limits a response before an SDK sees it. The SDKs read a body of any size, and wait as long as a server
 * asks, during which OpenAI's ignores its signal. They also mistake a spent quota for a rate limit, so that
 * gets the status 402.
 */
async function bounded({ ok, status, headers, body }: Response): Promise<Response> {
  const reply = new Response(body?.pipeThrough(capped()), { status, headers })
  if (ok) return reply
  const text = await reply.text().catch(() => '')
  if (isOutOfCredit(status, text)) return new Response(null, { status: 402 })
  const isLongWait =
    (Number(headers.get('retry-after-ms')) || retryAfter(headers.get('retry-after'))) > LONGEST_WAIT
  return new Response(text || null, { status, headers: isLongWait ? { 'x-should-retry': 'false' } : headers })
}

/**
 * Returns the options that both SDKs share, for one call. Both always add the headers from a
 * `*_CUSTOM_HEADERS` variable, even over the key, so the final headers are set here. Redirects are not
 * followed, because they would send the key elsewhere.
 */
export function clientOptions(config: LlmConfig, credentials: Record<string, string>) {
  // The SDKs retry after a dropped connection, but the lost attempt may be billed and the budget covers only
  // one, so a retry fails at once.
  let lost: unknown
  const send: typeof fetch = async (url, init) => {
    if (lost) throw lost
    const kept = [...new Headers(init?.headers)].filter(([name]) => PROTOCOL_HEADERS.includes(name))
    const headers = { ...Object.fromEntries(kept), ...credentials }
    return fetch(url, { ...init, headers, redirect: 'manual' }).then(bounded, (error: unknown) => {
      if (!isFree(error)) lost = error
      throw error
    })
  }
  // This timeout is longer than the gateway's deadline. It is set because Anthropic's SDK refuses to ask for
  // a long reply without one.
  const timeout = Math.ceil((config.timeout_seconds + 1) * SECOND)
  return {
    baseURL: config.url,
    maxRetries: config.max_retries,
    timeout,
    logLevel: 'off',
    fetch: send,
  } as const
}
