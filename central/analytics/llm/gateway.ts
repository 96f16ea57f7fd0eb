import { readSecret } from '../../../daemon/secrets.ts'
import { toUtf8 } from '../../../protocols/bytes.ts'
import { idOf, idOfBytes } from '../../../protocols/canonical.ts'
import { messageOf, PulseError } from '../../../protocols/errors.ts'
import type { Actor } from '../../../protocols/roles.ts'
import { MINUTE, SECOND } from '../../../protocols/time.ts'
import { appendRecords, metaEntry } from '../../audit/log.ts'
import type { Core } from '../../core.ts'
import type { Transaction } from '../../storage/db/database.ts'
import { addTokens, reserveTokens } from './budget.ts'
import { type LlmConfig, outputLimit } from './config.ts'
import { failureOf, isFree } from './providers/failure.ts'
import type { ModelReply, Prompt } from './providers/provider.ts'
import { replies } from './tables.ts'

const MAX_CALLS = 8
/** Providers wrap a prompt in tokens of their own, mostly to describe the tools. */
const FRAMING_TOKENS = 1000

/** An SDK is loaded only when it is used. */
const PROVIDERS = {
  anthropic: () => import('./providers/anthropic.ts'),
  openai: () => import('./providers/openai.ts'),
  compatible: () => import('./providers/compatible.ts'),
}

export type Completion = ModelReply & { isCached: boolean }

/** Returns the reason to discard a whole reply without running any of its tool calls, if there is one. */
function refusalOf({ ending, calls, text }: ModelReply, { tools }: Prompt): PulseError | undefined {
  if (calls.some((call) => !tools.some(({ name }) => name === call.name)))
    return new PulseError(
      'tool_outside_catalog',
      'the model called a tool that it was not offered, so its reply was refused',
    )
  if (calls.length > MAX_CALLS)
    return new PulseError(
      'too_many_calls',
      `the model called more than ${MAX_CALLS} tools at once; ask for less`,
    )
  if (ending === 'cut_off')
    return new PulseError(
      'llm_cut_off',
      'the reply was cut off; ask for less, or raise central.llm.max_output_tokens',
      'unknown',
    )
  if (ending === 'declined' || (calls.length === 0 && !text.trim()))
    return new PulseError('llm_declined', 'the model gave no answer')
  return undefined
}

/**
 * The model chose the name and the audit log is permanent, so only text that looks like a tool's name is
 * logged.
 */
const loggable = ({ name }: { name: string }): string => (/^[\w.-]{1,64}$/.test(name) ? name : '(not a name)')

/**
 * This uses plain JSON, because a model may send text that has no canonical form, such as half of a surrogate
 * pair, and that must be recorded too.
 */
const bytesOf = (value: unknown): Uint8Array => toUtf8(JSON.stringify(value))

/**
 * The only way to reach a provider. Every call is charged to the budget and recorded in the audit log before
 * it is sent.
 */
export class LlmGateway {
  constructor(
    private readonly core: Pick<Core, 'database' | 'dir' | 'clock'>,
    private readonly config: LlmConfig,
    private readonly actor: Actor,
    private readonly signal: AbortSignal,
  ) {}

  async complete(prompt: Prompt): Promise<Completion> {
    const { config, actor } = this
    const { database, clock } = this.core
    const { provider, url, model } = config
    const limit = outputLimit(config)
    const bytes = bytesOf(prompt)
    const about = { actor: actor.name, provider, model, prompt_hash: idOfBytes(bytes) }
    const key = idOf({
      prompt: about.prompt_hash,
      roles: actor.roles.toSorted(),
      provider,
      url,
      model,
      limit,
    })
    const record = (tx: Transaction, kind: string, details: object): Promise<void> =>
      appendRecords(tx, [metaEntry(kind, clock(), { ...about, ...details })])
    const summary = (reply: ModelReply): object => ({
      response_hash: idOfBytes(bytesOf(reply.native)),
      tools_called: reply.calls.slice(0, 2 * MAX_CALLS).map(loggable),
    })

    this.signal.throwIfAborted()
    const apiKey = await this.#readKey()
    const startedAt = clock()
    // No token is shorter than a byte.
    const reserved = bytes.length + FRAMING_TOKENS + limit
    const cached = await database.transaction(async (tx) => {
      const [row] = await tx.find(replies, ['key', ['expires_at', '>']], [[key, startedAt]])
      const reply: ModelReply | undefined = row && JSON.parse(row.reply)
      if (reply) await record(tx, 'llm.response', { ...summary(reply), outcome: 'cached', tokens: 0 })
      else {
        await reserveTokens(tx, config, actor.name, reserved, startedAt)
        await record(tx, 'llm.request', { tools_offered: prompt.tools.map(({ name }) => name) })
      }
      return reply
    })
    if (cached) return { ...cached, tokens: 0, isCached: true }

    const settle = (tokens: number, details: object, keep?: ModelReply): Promise<void> =>
      database.transaction(async (tx) => {
        await addTokens(tx, actor.name, tokens - reserved, startedAt)
        const expires_at = clock() + config.cache_minutes * MINUTE
        if (keep) await tx.insert(replies, [{ key, expires_at, reply: JSON.stringify(keep) }], 'replace')
        await record(tx, 'llm.response', { ...details, tokens })
      })
    const { complete } = await PROVIDERS[provider]()
    // All retries share one deadline, so that an attempt that timed out, and may be billed, is not repeated.
    const deadline = AbortSignal.timeout(Math.ceil(config.timeout_seconds * SECOND))
    const reply = await complete(config, apiKey, prompt, AbortSignal.any([this.signal, deadline])).catch(
      async (error: unknown) => {
        const failure = failureOf(error, deadline.aborted)
        await settle(isFree(error) ? 0 : reserved, { outcome: failure.code })
        throw failure
      },
    )
    const [refusal, tokens] = [refusalOf(reply, prompt), reply.tokens ?? reserved]
    const isKept = !refusal && config.cache_minutes > 0
    await settle(
      tokens,
      { ...summary(reply), outcome: refusal?.code ?? 'accepted' },
      isKept ? reply : undefined,
    )
    if (refusal) throw refusal
    return { ...reply, tokens, isCached: false }
  }

  /** The key is read for each call, so that a new one needs no restart. */
  async #readKey(): Promise<string | undefined> {
    const { api_key } = this.config
    if (!api_key) return undefined
    return readSecret(api_key, this.core.dir).catch((error: unknown) => {
      throw new PulseError('llm_key_missing', `central.llm.api_key: ${messageOf(error)}`, 'unknown')
    })
  }
}
