import * as z from 'zod'
import { Id, type Json } from '../canonical.ts'
import { JsonObject } from '../devices/action.ts'
import { MAX_BUNDLE_ARTIFACTS } from '../manifest.ts'
import { READERS } from '../roles.ts'
import { Identity } from '../telemetry/ids.ts'
import { ArtifactTexts, BUNDLE_BODY_LIMIT, Counts, Line, OnChannel } from './fields.ts'
import { operation } from './operation.ts'

// Counting, pausing, explaining and trying rules.

export const RuleStats = z.object({
  rule_id: z.string(),
  /** Null for a rule that has left the bundle. */
  version: z.string().nullable(),
  /** Central has no counts for an edge rule. Each node counts those itself. */
  runtime: z.enum(['central', 'edge', 'client']).nullable(),
  matched: z.number(),
  issued: z.number(),
  suppressed: Counts,
  paused: z.object({ reason: z.string(), since: z.string() }).nullable(),
})
export type RuleStats = z.infer<typeof RuleStats>

export const LIST_RULES = operation({
  method: 'GET',
  path: '/api/rules',
  summary: "Count each rule's outcomes",
  roles: [...READERS, 'pause'],
  query: OnChannel,
  response: z.object({ rules: z.array(RuleStats) }),
})

export const PAUSE_RULE = operation({
  method: 'POST',
  path: '/api/rules/pause',
  summary: 'Pause a rule',
  roles: ['pause'],
  recorded: 'by_route',
  body: OnChannel.extend({ rule: Line, reason: Line }),
  response: z.object({ rule_id: z.string(), paused: z.boolean() }),
})

export const RESUME_RULE = operation({ ...PAUSE_RULE, path: '/api/rules/resume', summary: 'Resume a rule' })

type Condition = { value: boolean | null } & (
  | { source: string; inputs: Record<string, Json> }
  | { junction: 'all' | 'any'; parts: Condition[] }
)

/** A condition with its value, where null is unknown. OpenAPI needs the id, because the schema is recursive. */
const Condition: z.ZodType<Condition> = z
  .union([
    z.object({ value: z.boolean().nullable(), source: z.string(), inputs: JsonObject }),
    z.object({
      value: z.boolean().nullable(),
      junction: z.enum(['all', 'any']),
      parts: z.array(z.lazy(() => Condition)),
    }),
  ])
  .meta({ id: 'Condition' })

const Assignment = z.object({ id: z.string(), variant_required: z.string(), variant: z.string() })

export const SubjectRuleExplanation = z.object({
  rule_id: z.string(),
  /** `would_issue` means that today's rule fires on these inputs, but no decision on record has them. */
  outcome: z.enum([
    'issued',
    'would_issue',
    'not_matched',
    'no_event',
    'outranked',
    'late',
    'paused',
    'held_out',
    'params',
    'consent',
    'rate_limit',
    'idempotency',
  ]),
  /** The event or schedule that the rule was evaluated for. `at` is when central handled it. */
  trigger: z.string().nullable(),
  at: z.string(),
  decision_id: z.string().optional(),
  /** The rule of the same group that won instead. */
  outranked_by: z.string().optional(),
  /** The scores that the rules of its trigger read or were ranked by. */
  scores: z.optional(JsonObject),
  /** For a rule of an experiment: the variant that it belongs to, and the one that the person had. */
  experiment: z
    .union([
      Assignment.extend({ bucket: z.number(), weights: z.array(z.number()) }),
      Assignment.extend({
        left_out: z.enum([
          'not_running',
          'paused',
          'no_consent',
          'excluded',
          'holdout',
          'not_in_population',
          'outside_rollout',
        ]),
      }),
    ])
    .optional(),
  matches: z.boolean(),
  cohort: Condition.optional(),
  applies_when: Condition,
  forbidden_when: Condition,
})
export type SubjectRuleExplanation = z.infer<typeof SubjectRuleExplanation>

export const EXPLAIN_RULES = operation({
  method: 'POST',
  path: '/api/rules/why',
  summary: 'Explain the rules for one person',
  roles: ['developer'],
  recorded: ['rule'],
  body: OnChannel.extend({
    rule: Line.optional(),
    identity: z.optional(Identity),
    subject: Line.optional(),
    event_id: Line.optional(),
  }),
  reportsProgress: true,
  response: z.object({ subject_id: z.string(), rules: z.array(SubjectRuleExplanation) }),
})

export const Simulated = z.object({
  rule_id: z.string(),
  action_type: z.string(),
  params: JsonObject,
  variant: z.string().optional(),
  /** The scores that it was decided with. A change in the scores alone does not count as a difference. */
  scores: z.optional(JsonObject),
})
export type Simulated = z.infer<typeof Simulated>

/** A trigger for which the two bundles decide differently. `trigger` is an event's id or a schedule. */
export const SimulationDifference = z.object({
  kind: z.literal('difference'),
  subject_id: z.string(),
  trigger: z.string(),
  at: z.string(),
  current: z.array(Simulated),
  draft: z.array(Simulated),
})
export type SimulationDifference = z.infer<typeof SimulationDifference>

export const SimulationSummary = z.object({
  kind: z.literal('summary'),
  subjects: z.number(),
  events: z.number(),
  /** The number of triggers with another outcome. */
  different: z.number(),
  subjects_affected: z.number(),
  rules: z.record(z.string(), z.object({ current: z.number(), draft: z.number() })),
})
export type SimulationSummary = z.infer<typeof SimulationSummary>

export const SimulationLine = z.union([
  SimulationDifference,
  SimulationSummary,
  z.object({ kind: z.literal('progress'), done: z.number(), total: z.number() }),
])
export type SimulationLine = z.infer<typeof SimulationLine>

export const SIMULATE_RULES = operation({
  method: 'POST',
  path: '/api/rules/simulate',
  summary: 'Run a draft over the stored events, as lines of JSON',
  roles: ['developer'],
  recorded: 'log_only',
  body: OnChannel.extend({ bundle: Id, artifacts: ArtifactTexts, limit: z.int().min(0) }),
  bodyLimit: BUNDLE_BODY_LIMIT,
  lines: SimulationLine,
})

const Finding = z.object({
  code: z.string(),
  message: z.string(),
  file: z.string(),
  line: z.number(),
  column: z.number(),
  rules: z.array(z.string()),
  severity: z.enum(['error', 'warning', 'unknown']),
  /** Inputs that show the finding. The evaluator has confirmed them. */
  example: z.optional(JsonObject),
  timeline: z.array(z.object({ rule: z.string(), times: z.number(), given: JsonObject })).optional(),
})

/** For an author who has no solver, as in a browser. It reads nothing that central holds. */
export const ANALYSE_RULES = operation({
  method: 'POST',
  path: '/api/rules/analyse',
  summary: "Look for rules that can never fire or that overrun a limit, in a draft's files",
  roles: READERS,
  recorded: 'log_only',
  body: z.strictObject({
    files: z.array(z.tuple([z.string().max(256), z.string()])).max(MAX_BUNDLE_ARTIFACTS),
  }),
  bodyLimit: BUNDLE_BODY_LIMIT,
  response: z.object({ findings: z.array(Finding) }),
})
