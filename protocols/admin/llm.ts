import * as z from 'zod'
import { ChannelName } from '../records/registry.ts'
import { READERS } from '../roles.ts'
import { operation } from './operation.ts'

// Questions in plain words, answered through the LLM gateway.

export const GET_LLM_STATUS = operation({
  method: 'GET',
  path: '/api/llm',
  summary: "Show whether the LLM gateway is on, and the token's tools and budget",
  roles: READERS,
  response: z.union([
    z.object({ enabled: z.literal(false) }),
    z.object({
      enabled: z.literal(true),
      provider: z.string(),
      model: z.string(),
      tools: z.array(z.string()),
      tokens_used: z.number(),
      tokens_left: z.number(),
    }),
  ]),
})

export const MAX_HISTORY = 40_000
/** Each turn costs calls to identity mapping, however short it is. */
export const MAX_TURNS = 50

export const ChatExchange = z.strictObject({
  question: z.string().trim().min(1).max(4000),
  answer: z.string().trim().min(1),
})
export type ChatExchange = z.infer<typeof ChatExchange>

export const historyLength = (history: ChatExchange[]): number =>
  history.reduce((sum, { question, answer }) => sum + question.length + answer.length, 0)

/** Central keeps no chat. The caller sends the earlier turns, which are trusted no more than the question. */
export const AskRequest = z.strictObject({
  question: ChatExchange.shape.question,
  history: z
    .array(ChatExchange)
    .max(MAX_TURNS, `at most ${MAX_TURNS} turns; drop the oldest`)
    .refine(
      (history) => historyLength(history) <= MAX_HISTORY,
      `at most ${MAX_HISTORY} characters; drop the oldest turns`,
    )
    .default([]),
  channel: z.optional(ChannelName),
})

/** A file that has passed every automatic check. It goes to the caller, and nowhere else. */
export const CheckedDraft = z.object({
  kind: z.enum(['rule', 'template']),
  id: z.string(),
  /** Whether the bundle has a file of that id. The draft was then checked in its place. */
  replaces: z.boolean(),
  yaml: z.string(),
  /** What a person still has to judge. */
  review: z.array(z.string()),
})
export type CheckedDraft = z.infer<typeof CheckedDraft>

export const AssistantAnswer = z.object({
  answer: z.string(),
  drafts: z.array(CheckedDraft),
  /** What the model looked up, so that a reader can check its figures. */
  tools: z.array(
    z.object({ name: z.string(), input: z.unknown(), outcome: z.string(), result: z.unknown() }),
  ),
  tokens: z.number(),
  is_cached: z.boolean(),
  /** To be sent with the next question. It loses its oldest turns as it grows. */
  history: z.array(z.object({ question: z.string(), answer: z.string() })),
})
export type AssistantAnswer = z.infer<typeof AssistantAnswer>

export const ASK_LLM = operation({
  method: 'POST',
  path: '/api/llm/ask',
  summary: 'Ask a question in plain words, or go on with a chat',
  roles: READERS,
  recorded: 'by_route',
  body: AskRequest,
  response: AssistantAnswer,
})
