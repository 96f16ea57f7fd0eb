import type * as z from 'zod'
import {
  type AskRequest,
  type AssistantAnswer,
  type ChatExchange,
  type CheckedDraft,
  historyLength,
  MAX_HISTORY,
  MAX_TURNS,
} from '../../../protocols/admin/llm.ts'
import { PulseError } from '../../../protocols/errors.ts'
import type { Actor } from '../../../protocols/roles.ts'
import { requireRecording } from '../../audit/recording.ts'
import type { Core } from '../../core.ts'
import { countQuestion } from './budget.ts'
import type { LlmConfig } from './config.ts'
import { LlmGateway } from './gateway.ts'
import type { ChatTurn } from './providers/provider.ts'
import { Redactor } from './redactor.ts'
import { systemPrompt } from './system-prompt.ts'
import { runTool, specOf, toolsFor } from './tools/catalog.ts'
import type { LlmTool, ToolContext } from './tools/tool.ts'

function extended(
  history: ChatExchange[],
  question: string,
  answer: string,
  drafts: CheckedDraft[],
): ChatExchange[] {
  const all = [...history, { question, answer: [answer, ...drafts.map(({ yaml }) => yaml)].join('\n\n') }]
  while (historyLength(all) > MAX_HISTORY) all.shift()
  return all.slice(-MAX_TURNS)
}

/** Answers one question, running the tools that the model calls until it gives an answer. */
export async function answerQuestion(
  core: Core,
  config: LlmConfig,
  { actor, signal }: { actor: Actor; signal: AbortSignal },
  { question, history, channel }: z.infer<typeof AskRequest>,
): Promise<AssistantAnswer> {
  const { database, clock } = core
  const [bundle, now] = [await core.bundleInForce(channel), clock()]
  await database.transaction((tx) => countQuestion(tx, config, actor.name, now))

  const redactor = new Redactor(async (names) => {
    const standings = await core.identity.llm.standings(names)
    return standings.map(({ pseudonym, tombstone }) => pseudonym !== null || tombstone !== null)
  }, bundle)
  const turns: ChatTurn[] = []
  for (const earlier of history) {
    turns.push({ role: 'user', text: await redactor.redact(earlier.question) })
    turns.push({ role: 'assistant', text: await redactor.redact(earlier.answer) })
  }
  turns.push({ role: 'user', text: await redactor.redact(question) })

  const offered = new Map<string, CheckedDraft>()
  const offer = (draft: CheckedDraft): void => void offered.set(`${draft.kind} ${draft.id}`, draft)
  const ask: ToolContext['ask'] = (what, asked) =>
    core.questions.ask(what, { bundle, now, asked }, { signal })
  const context: ToolContext = { core, bundle, now, signal, actor, redactor, offer, ask }
  const tools = toolsFor(actor)
  const prompt = { system: systemPrompt(bundle, now), tools: tools.map(specOf), turns }
  const gateway = new LlmGateway(core, config, actor, signal)
  const trace: Pick<AssistantAnswer, 'tools' | 'tokens' | 'is_cached'> = {
    tools: [],
    tokens: 0,
    is_cached: true,
  }

  for (let step = 1; ; step++) {
    requireRecording(core)
    const { text, calls, native, tokens = 0, isCached } = await gateway.complete(prompt)
    trace.tokens += tokens
    trace.is_cached &&= isCached
    if (calls.length === 0) {
      const [answer, drafts] = [redactor.restore(text).trim(), [...offered.values()]]
      return { answer, drafts, ...trace, history: extended(history, question, answer, drafts) }
    }
    if (step === config.max_steps)
      throw new PulseError(
        'too_many_steps',
        `the model had no answer after ${step} steps; ask for less`,
        'unknown',
      )
    const results = []
    for (const { id, name, input } of calls) {
      const { content, outcome } = await runTool(
        tools.find((each) => each.name === name) as LlmTool,
        input,
        context,
      )
      trace.tools.push({ name, input, outcome, result: JSON.parse(content) })
      results.push({ id, content, isError: outcome !== 'ok' })
    }
    turns.push({ role: 'calls', native }, { role: 'results', results })
  }
}
