import { request as httpRequest, type IncomingMessage } from 'node:http'
import { request as httpsRequest } from 'node:https'
import { MINUTE, SECOND } from '../../../protocols/time.ts'
import type { DeliveryResult } from './adapter.ts'

/**
 * A target refuses a signature whose time is five minutes off, with one of these statuses. An attempt itself
 * may take one of those minutes.
 */
const [UNVERIFIED, MAX_SKEW] = [[400, 401, 403], 4 * MINUTE]

/** The wait that a server asks for, in milliseconds. */
export function retryAfter(header: string | null | undefined): number {
  const after = header ?? ''
  return (/^\d+(\.\d+)?$/.test(after) ? Number(after) * SECOND : Date.parse(after) - Date.now()) || 0
}

interface Post {
  headers: Record<string, string | number>
  body?: string | Uint8Array | null
  signal: AbortSignal
}

/** Uses `node:http`, whose global agents keep connections open, because `fetch` costs several times as much. */
function respond(url: URL, { headers, body, signal }: Post): Promise<IncomingMessage> {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted()
    const request = (url.protocol === 'https:' ? httpsRequest : httpRequest)(url, {
      method: 'POST',
      // Some firewalls refuse a request that lacks these two.
      headers: { 'user-agent': 'node', accept: '*/*', ...headers },
    })
    let isAnswered = false
    const abort = (): void => void request.destroy(signal.reason)
    signal.addEventListener('abort', abort)
    request.on('error', reject).on('close', () => {
      signal.removeEventListener('abort', abort)
      if (!isAnswered) reject(new Error('the connection closed without an answer'))
    })
    request.on('response', (response) => {
      isAnswered = true
      // A body that came with the headers is skipped, which frees the connection. Any other ends it.
      response.resume().on('close', () => resolve(response))
      setImmediate(() => response.complete || response.destroy())
    })
    request.end(body)
  })
}

/**
 * Posts a request, and follows no redirect. Only the status is read, so a body of any size costs nothing.
 * `retryable` lists further statuses after which this kind of server is worth another attempt.
 */
export async function post(url: string, request: Post, retryable: number[] = []): Promise<DeliveryResult> {
  const sentAt = Date.now()
  const { statusCode: status = 0, headers } = await respond(new URL(url), request)
  if (status >= 200 && status < 300) return { status: 'success' }
  if (UNVERIFIED.includes(status) && Math.abs(Date.parse(headers.date ?? '') - sentAt) > MAX_SKEW)
    return { status: 'retry', reason: 'clock_skew' }
  const reason = `http_${status}`
  if (status < 500 && ![408, 429, ...retryable].includes(status)) return { status: 'rejected', reason }
  return { status: 'retry', reason, notBeforeMs: retryAfter(headers['retry-after']) }
}

/** Returns the result of an attempt that got no answer. */
export function networkFailureOf(error: unknown, signal: AbortSignal): DeliveryResult {
  if (signal.aborted) return { status: 'retry', reason: 'timeout' }
  const { code } = ((error as Error).cause ?? error) as { code?: unknown }
  const isCode = typeof code === 'string' && /^\w{1,64}$/.test(code)
  return { status: 'retry', reason: isCode ? `network_error:${code}` : 'network_error' }
}
