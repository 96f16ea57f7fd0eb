import * as z from 'zod'
import { Id } from '../canonical.ts'
import { READERS } from '../roles.ts'
import { AnyJson, OnChannel, QueryInteger } from './fields.ts'
import { operation } from './operation.ts'

// What ingest has accepted and rejected, and the metrics and cohorts that come from it.

export const REJECTION_DAYS_KEPT = 30

export const RejectionCount = z.object({
  day: z.string(),
  channel: z.string(),
  source: z.string(),
  event_type: z.string(),
  reason: z.string(),
  detail: z.string(),
  count: z.number(),
})
export type RejectionCount = z.infer<typeof RejectionCount>

export const LIST_REJECTIONS = operation({
  method: 'GET',
  path: '/api/rejections',
  summary: 'Count what ingest rejected',
  roles: ['developer', 'operate'],
  query: z.strictObject({
    reason: z.string().regex(/^\w+$/).optional(),
    days: QueryInteger.min(1).max(REJECTION_DAYS_KEPT).default(7),
  }),
  response: z.object({ rejections: z.array(RejectionCount) }),
})

export const MinuteCount = z.object({
  minute: z.string(),
  channel: z.string(),
  /** The contract's name for the type. It is empty for an item that had none, such as an unknown type. */
  event_type: z.string(),
  accepted: z.number(),
  rejected: z.number(),
})
export type MinuteCount = z.infer<typeof MinuteCount>

export const COUNT_EVENTS = operation({
  method: 'GET',
  path: '/api/events/counts',
  summary: "Count this replica's accepted and rejected events of the last hour, by the minute",
  roles: [...READERS, 'operate'],
  response: z.object({ as_of: z.string(), counts: z.array(MinuteCount) }),
})

/** Something that has just been committed. It never holds an identity. */
export const TailEvent = z
  .object({
    kind: z.enum(['event', 'consent', 'rejection', 'decision']),
    at: z.string(),
    channel: z.string(),
  })
  .catchall(AnyJson.optional())
export type TailEvent = z.infer<typeof TailEvent>

export const TailLine = z.union([
  TailEvent,
  z.object({ kind: z.literal('watching') }),
  z.object({ kind: z.literal('skipped'), count: z.number() }),
])
export type TailLine = z.infer<typeof TailLine>

export const TAIL = operation({
  method: 'GET',
  path: '/api/tail',
  summary: 'Follow events, rejections and decisions, as lines of JSON',
  roles: ['developer'],
  lines: TailLine,
})

const Computed = z.object({ contract_id: Id, as_of: z.string() })

export const GlobalValue = z.object({
  metric: z.string(),
  value: AnyJson,
  /** `estimate` is scaled up from sampled events, and `sample` describes only those that were kept. */
  basis: z.enum(['exact', 'sample', 'estimate']),
  /** Set if the value may lack the events before some time. */
  counts_from: z.string().optional(),
})
export type GlobalValue = z.infer<typeof GlobalValue>

export const COMPUTE_METRICS = operation({
  method: 'GET',
  path: '/api/semantic/metrics',
  summary: 'Work out the metrics over everyone',
  roles: READERS,
  query: OnChannel,
  reportsProgress: true,
  response: Computed.extend({ metrics: z.array(GlobalValue) }),
})

export const CohortSize = z.object({
  cohort: z.string(),
  members: z.number(),
  /** The people whose membership cannot be told, because consent or a value is missing. */
  unknown: z.number(),
})
export type CohortSize = z.infer<typeof CohortSize>

export const COMPUTE_COHORTS = operation({
  method: 'GET',
  path: '/api/semantic/cohorts',
  summary: 'Work out the cohorts over everyone',
  roles: READERS,
  query: OnChannel,
  reportsProgress: true,
  response: Computed.extend({ cohorts: z.array(CohortSize) }),
})

export const GET_COUNTS_FROM = operation({
  method: 'GET',
  path: '/api/semantic/counts_from',
  summary: 'Say from when each metric and dimension that lacks earlier events counts',
  roles: READERS,
  query: OnChannel,
  response: Computed.extend({ counts_from: z.record(z.string(), z.string()) }),
})

export const BackfillState = z.object({ state: z.enum(['complete', 'cancelled']) })
export type BackfillState = z.infer<typeof BackfillState>

export const FOLLOW_BACKFILL = operation({
  method: 'POST',
  path: '/api/semantic/backfill',
  summary:
    "Wait until everyone has the totals of the bundle's metrics, and resume that work if it was cancelled",
  roles: ['operate'],
  reportsProgress: true,
  response: BackfillState,
})

export const CANCEL_BACKFILL = operation({
  method: 'POST',
  path: '/api/semantic/backfill/cancel',
  summary: 'Stop building totals ahead of the events that need them',
  roles: ['operate'],
  response: BackfillState,
})
