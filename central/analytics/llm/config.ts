import * as z from 'zod'
import { isLoopback } from '../../../daemon/http/listener.ts'
import { SecretRef } from '../../../daemon/secrets.ts'

/**
 * The URL and the model have no default, so nothing is sent to a place that the operator did not configure.
 */
export const LlmConfig = z
  .strictObject({
    provider: z.enum(['anthropic', 'openai', 'compatible']),
    url: z.url({ protocol: /^https?$/, error: 'expected a URL that starts with https://' }),
    model: z.string().min(1),
    api_key: SecretRef.optional(),
    allow_http: z.boolean().default(false),
    timeout_seconds: z.number().positive().max(240).default(120),
    max_retries: z.int().min(0).max(5).default(2),
    max_output_tokens: z.int().min(1).max(128_000).optional(),
    max_steps: z.int().min(1).max(20).default(8),
    cache_minutes: z.int().min(0).max(10_080).default(60),
    tokens_per_day: z.int().min(0).default(2_000_000),
    tokens_per_caller_per_day: z.int().min(0).default(500_000),
    questions_per_caller_per_minute: z.int().min(1).default(10),
  })
  .superRefine(({ provider, url, api_key, allow_http }, context) => {
    const refuse = (key: string, message: string): void =>
      context.addIssue({ code: 'custom', path: [key], message })
    if (!api_key && provider !== 'compatible')
      refuse('api_key', `${provider} needs one, as { env: NAME } or { file: PATH }`)
    if (!URL.canParse(url)) return
    const { protocol, hostname, username, password } = new URL(url)
    if (username || password) refuse('url', 'a URL may hold no password; use api_key')
    if (protocol === 'http:' && !allow_http && !isLoopback(hostname))
      refuse('url', 'plain HTTP would show prompts to the network; use https://, or set allow_http: true')
  })
export type LlmConfig = z.infer<typeof LlmConfig>

/**
 * Returns the limit on output tokens, which includes a model's reasoning. The default is lower for a
 * self-hosted server, which may refuse a limit that its small context cannot hold.
 */
export const outputLimit = ({ provider, max_output_tokens }: LlmConfig): number =>
  max_output_tokens ?? (provider === 'compatible' ? 4096 : 16_384)
