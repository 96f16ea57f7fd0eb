import { SECOND } from '../../../protocols/time.ts'
import { retryAfter } from '../../dispatch/http.ts'
import type { LlmConfig } from '../config.ts'

export interface ToolSpec {
  name: string
  description: string
  schema: { type: 'object' } & Record<string, unknown>
}

export interface ToolCall {
  id: string
  name: string
  input: unknown
}

export interface Reply {
  text: string
  calls: ToolCall[]
  /** Only a `whole` reply may be used. */
  ending: 'whole' | 'cut_off' | 'declined'
  /** In and out together, if the server says. */
  tokens: number | undefined
  /** The turn as the provider wants it back. It may hold signed reasoning. */
  native: unknown
}

export type Turn =
  | { role: 'user' | 'assistant'; text: string }
  | { role: 'calls'; native: unknown }
  | { role: 'results'; results: { id: string; content: string; isError: boolean }[] }

export interface Prompt {
  system: string
  tools: ToolSpec[]
  turns: Turn[]
}

/** It throws its SDK's errors, which have a `status` if the server answered. */
export type Provider = (
  config: LlmConfig,
  key: string | undefined,
  prompt: Prompt,
  signal: AbortSignal,
) => Promise<Reply>

const PROTOCOL_HEADERS = ['accept', 'content-type', 'user-agent', 'anthropic-version']

const LONGEST_WAIT = 4 * SECOND

/** The SDKs wait as long as a server asks, and OpenAI's heeds no signal meanwhile. So a long wait is a failure. */
function withoutLongWait(response: Response): Response {
  const { ok, status, headers, body } = response
  if (ok || (Number(headers.get('retry-after-ms')) || retryAfter(headers)) <= LONGEST_WAIT) return response
  return new Response(body, { status, headers: { 'x-should-retry': 'false' } })
}

/**
 * The options that both SDKs share. Whatever they are told, both add the headers in a `*_CUSTOM_HEADERS`
 * variable, over the key too. So the last word on headers is had here. A redirect would take the key elsewhere.
 */
export function clientOptions(config: LlmConfig, credentials: Record<string, string>) {
  const send: typeof fetch = (url, init) => {
    const kept = [...new Headers(init?.headers)].filter(([name]) => PROTOCOL_HEADERS.includes(name))
    return fetch(url, {
      ...init,
      headers: { ...Object.fromEntries(kept), ...credentials },
      redirect: 'manual',
    }).then(withoutLongWait)
  }
  return { baseURL: config.url, maxRetries: config.max_retries, logLevel: 'off', fetch: send } as const
}
