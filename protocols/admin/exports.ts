import * as z from 'zod'
import { AnyJson, Line, OnChannel } from './fields.ts'
import { ErrorResponse, operation, Progress } from './operation.ts'

// Data that leaves central in bulk: events and decisions for a warehouse, and the members of a cohort.

export const CURSOR_DAYS = 30

export const ExportKind = z.enum(['events', 'decisions'])
export type ExportKind = z.infer<typeof ExportKind>

export const ExportCursor = z
  .string()
  .regex(/^(events|decisions)_[0-9A-HJKMNP-TV-Z]{26}$/, 'expected the cursor from the last line of an export')

/** The key is `subject_id`, `source` and `event_id`. */
export const EventUpsert = z.object({
  op: z.literal('upsert'),
  subject_id: z.string(),
  source: z.string(),
  event_id: z.string(),
  event_type: z.string(),
  purpose: z.string(),
  contract_id: z.string(),
  emitted_at: z.string(),
  ingested_at: z.string(),
  sample_rate: z.number(),
  fields: z.record(z.string(), AnyJson),
})
export type EventUpsert = z.infer<typeof EventUpsert>

/** The key is `decision_id`. */
export const DecisionUpsert = z.object({
  op: z.literal('upsert'),
  decision_id: z.string(),
  subject_id: z.string(),
  rule_id: z.string(),
  rule_version: z.string(),
  action_type: z.string(),
  audit_class: z.string(),
  contract_id: z.string(),
  decided_at: z.string(),
  variant: z.string().nullable(),
  params: z.record(z.string(), AnyJson),
})
export type DecisionUpsert = z.infer<typeof DecisionUpsert>

/** Deletes the rows that meet all the conditions that it has. With none, that is every row. */
export const RowDeletion = z.object({
  op: z.literal('delete'),
  reason: z.enum(['erasure', 'revocation', 'expiry', 'merge', 'reset']),
  subject_id: z.string().optional(),
  purpose: z.string().optional(),
  event_type: z.string().optional(),
  contract_id: z.string().optional(),
  /** The rows were emitted, or decided, before this time. */
  before: z.string().optional(),
})
export type RowDeletion = z.infer<typeof RowDeletion>

/** These lines say how a stream is doing, and are no part of its data. Nothing follows a failure. */
export const StreamNotice = z.union([
  Progress.extend({ op: z.literal('progress') }),
  ErrorResponse.shape.error.extend({ op: z.literal('failure') }),
])
export type StreamNotice = z.infer<typeof StreamNotice>

/** Deletions come before upserts. An export is complete only if it ends with the cursor. */
export const ExportLine = z.union([
  RowDeletion,
  EventUpsert,
  DecisionUpsert,
  z.object({ op: z.literal('cursor'), cursor: z.string() }),
])
export type ExportLine = z.infer<typeof ExportLine>

export const EXPORT_ROWS = operation({
  method: 'POST',
  path: '/api/exports/:kind',
  summary: 'Export all events or decisions, or what has changed since a cursor',
  roles: ['export'],
  recorded: 'by_route',
  params: z.strictObject({ kind: ExportKind }),
  body: z.strictObject({ cursor: ExportCursor.optional() }),
  lines: z.union([ExportLine, StreamNotice]),
})

/** A guest has an `anonymous_id` in place of an `identity`. */
export const CohortMember = z.object({
  subject_id: z.string().optional(),
  identity: z.string().optional(),
  anonymous_id: z.string().optional(),
})
export type CohortMember = z.infer<typeof CohortMember>

/** A list is complete only if it ends with the count. */
export const MemberLine = z.union([
  CohortMember.extend({ op: z.literal('member') }),
  z.object({ op: z.literal('count'), members: z.number() }),
])
export type MemberLine = z.infer<typeof MemberLine>

const OfCohort = z.strictObject({ cohort: z.string().regex(/^\w{1,64}$/, "expected a cohort's name") })
/** With `purpose`, only the members who consent to it are listed. */
const MemberFilter = OnChannel.extend({ purpose: z.string().max(256).optional() })

export const LIST_MEMBERS = operation({
  method: 'POST',
  path: '/api/cohorts/:cohort/members',
  summary: "List the pseudonyms of a cohort's members",
  roles: ['export', 'identify'],
  recorded: 'by_route',
  params: OfCohort,
  body: MemberFilter,
  lines: z.union([MemberLine, StreamNotice]),
})

export const IDENTIFY_MEMBERS = operation({
  method: 'POST',
  path: '/api/cohorts/:cohort/identities',
  summary: "List the identities of a cohort's members",
  roles: ['identify'],
  recorded: 'by_route',
  params: OfCohort,
  body: MemberFilter.extend({ reason: Line.regex(/\S/, 'expected a reason') }),
  lines: z.union([MemberLine, StreamNotice]),
})

export const RESYNC_COHORT = operation({
  method: 'POST',
  path: '/api/cohorts/:cohort/resync',
  summary: "Send all of a cohort's members to its webhook again",
  roles: ['operate'],
  recorded: ['cohort', 'channel'],
  params: OfCohort,
  body: OnChannel,
  response: z.object({ cohort: z.string(), before: z.string() }),
})
