import * as z from 'zod'
import { Ulid } from '../audit/header.ts'
import { JsonObject } from '../devices/action.ts'
import { ChannelName } from '../records/registry.ts'
import { READERS } from '../roles.ts'
import { AfterDecision, AnyJson } from './fields.ts'
import { operation } from './operation.ts'

// The decisions that central has stored.

const OfDecision = z.strictObject({ id: Ulid })

export const ListedDecision = z.object({
  decision_id: z.string(),
  rule_id: z.string(),
  subject_id: z.string(),
  action_type: z.string(),
  params: JsonObject,
  variant: z.string().nullable(),
  decided_at: z.string(),
  contract_id: z.string(),
  audit_class: z.string(),
  /** Set if a device made the decision. */
  device_id: z.string().optional(),
})
export type ListedDecision = z.infer<typeof ListedDecision>

export const LIST_DECISIONS = operation({
  method: 'GET',
  path: '/api/decisions',
  summary: 'List the decisions of the audit classes that the token may read',
  roles: READERS,
  query: z.strictObject({
    after: AfterDecision,
    dry_run: z.optional(ChannelName),
    rule: z
      .string()
      .regex(/^[^\0]+$/)
      .optional(),
  }),
  cursor: 'after',
  response: z.object({ decisions: z.array(ListedDecision), next: z.string().nullable() }),
})

export const DecisionView = ListedDecision.extend({
  rule_version: z.string(),
  dry_run: z.string().nullable(),
  /** Null once a revocation has erased them. */
  inputs: AnyJson,
  /** Its `body` is null once it has expired. */
  audit: z.object({ index: z.number(), salt: z.string().nullable(), body: AnyJson }).nullable(),
})
export type DecisionView = z.infer<typeof DecisionView>

/** Only a token that reads every audit class gets the inputs. */
export const GET_DECISION = operation({
  method: 'GET',
  path: '/api/decisions/:id',
  summary: 'Show a decision, with its inputs and its audit record',
  roles: READERS,
  recorded: ['id'],
  params: OfDecision,
  response: DecisionView.partial({ inputs: true }),
})

export const ReplayResult = z.object({
  identical: z.number(),
  different: z.number(),
  inputs_erased: z.number(),
  /** Decisions that a person made, which have no inputs. */
  by_hand: z.number(),
  /** For each decision that came out differently, the first field that differs. */
  differences: z.array(z.object({ decision_id: z.string(), differs_in: z.string() })),
})
export type ReplayResult = z.infer<typeof ReplayResult>

export const REPLAY_DECISIONS = operation({
  method: 'GET',
  path: '/api/decisions/replay',
  summary: 'Decide again from the stored inputs: one decision, or a page of those that the token may read',
  roles: READERS,
  query: z.strictObject({ id: Ulid.optional(), after: AfterDecision }),
  cursor: 'after',
  response: ReplayResult.extend({ next: z.string().nullable() }),
})

export const DecisionExplanation = z.object({
  decision_id: z.string(),
  decided_at: z.string(),
  rule_id: z.string(),
  action_type: z.string(),
  is_dry_run: z.boolean(),
  /** The event type or schedule. Null if a person made the decision. */
  trigger: z.string().nullable(),
  /** The clauses of the rule as it was then. */
  clauses: z.record(z.string(), z.string()),
  /** The value of each condition. Null if the inputs are erased, or the token may not read them. */
  conditions: z
    .array(
      z.object({ clause: z.string(), source: z.string(), value: z.boolean().nullable(), inputs: JsonObject }),
    )
    .nullable(),
})
export type DecisionExplanation = z.infer<typeof DecisionExplanation>

export const EXPLAIN_DECISION = operation({
  method: 'GET',
  path: '/api/decisions/:id/explanation',
  summary: 'Explain a decision, with no LLM',
  roles: READERS,
  recorded: ['id'],
  params: OfDecision,
  response: DecisionExplanation,
})
