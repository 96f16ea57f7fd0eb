import * as z from 'zod'
import { AuditReceipt } from '../audit/receipt.ts'
import { Id } from '../canonical.ts'
import { JsonObject } from '../devices/action.ts'

import { READERS } from '../roles.ts'
import { PurposeName } from '../telemetry/batch.ts'
import { Identity } from '../telemetry/ids.ts'
import { DecisionView } from './decisions.ts'
import { AnyJson, Counts, OfPerson } from './fields.ts'
import { operation } from './operation.ts'

// A person's consent, export and erasure.

export const ErasureResult = z.object({
  erasure_id: z.string(),
  /** Whether central held anything. It leaves a tombstone either way, for events that are still on their way. */
  found: z.boolean(),
  /** Only a grant with a later `changed_at` starts a new subject. */
  erased_at: z.string(),
})
export type ErasureResult = z.infer<typeof ErasureResult>

export const ERASE_SUBJECT = operation({
  method: 'POST',
  path: '/api/subjects/erase',
  summary: 'Erase a person',
  roles: ['erase'],
  recorded: 'by_route',
  body: OfPerson.extend({ wait: z.boolean().default(true) }),
  response: ErasureResult,
})

export const MergeResult = z.object({
  /** The person's pseudonym. */
  subject_id: z.string(),
  /** False if the two ids named one person already. */
  merged: z.boolean(),
})
export type MergeResult = z.infer<typeof MergeResult>

export const MERGE_SUBJECTS = operation({
  method: 'POST',
  path: '/api/subjects/merge',
  summary: 'Merge one person into another',
  roles: ['merge'],
  recorded: 'by_route',
  body: z.strictObject({ from: Identity, into: Identity }),
  response: MergeResult,
})

/** It says that somebody was erased, and never who. */
export const RegisteredErasure = z.object({
  erasure_id: z.string(),
  actor: z.string(),
  requested_at: z.string(),
  completed_at: z.string().nullable(),
})
export type RegisteredErasure = z.infer<typeof RegisteredErasure>

export const LIST_ERASURES = operation({
  method: 'GET',
  path: '/api/subjects/erasures',
  summary: 'List the latest erasures',
  roles: ['erase', 'compliance', 'sec_audit'],
  response: z.object({ erasures: z.array(RegisteredErasure) }),
})

export const TimelineStep = z.object({
  kind: z.enum(['consent', 'event', 'decision']),
  at: z.string(),
  /** The event type as it is stored, the action, or the purpose. */
  name: z.string(),
  details: AnyJson,
  decision: z.object({ id: z.string(), rule_id: z.string() }).optional(),
})
export type TimelineStep = z.infer<typeof TimelineStep>

export const Timeline = z.object({
  /** The newest first. */
  steps: z.array(TimelineStep),
  is_cut_short: z.boolean(),
})
export type Timeline = z.infer<typeof Timeline>

export const GET_TIMELINE = operation({
  method: 'POST',
  path: '/api/subjects/timeline',
  summary: 'Show what happened to a pseudonym, as far as the token may read it',
  roles: READERS,
  recorded: 'by_route',
  body: z.strictObject({ subject: z.string().regex(/^[\w:-]{1,128}$/, 'expected a pseudonym') }),
  response: Timeline,
})

export const ConsentReport = z.object({
  /** Whether consent holds, for each purpose of the bundle in force. */
  purposes: z.record(z.string(), z.boolean()),
  history: z.array(
    z.object({
      purpose: z.string(),
      change: z.string(),
      changed_at: z.string().nullable(),
      recorded_at: z.string(),
      source: z.string(),
    }),
  ),
})
export type ConsentReport = z.infer<typeof ConsentReport>

export const GET_CONSENT = operation({
  method: 'POST',
  path: '/api/subjects/consent',
  summary: "Show a person's consent and its history",
  roles: ['support', 'compliance'],
  recorded: 'by_route',
  body: OfPerson,
  response: ConsentReport,
})

export const WITHDRAW_CONSENT = operation({
  method: 'POST',
  path: '/api/subjects/withdraw',
  summary: 'Withdraw consent for a person',
  roles: ['support'],
  recorded: 'by_route',
  body: OfPerson.extend({ purposes: z.array(PurposeName).min(1).max(64).optional() }),
  response: ConsentReport,
})

export const ExportedEvent = z.object({
  event_id: z.string(),
  source: z.string(),
  event_type: z.string(),
  purpose: z.string(),
  emitted_at: z.string(),
  ingested_at: z.string(),
  fields: JsonObject,
  /** Set if the bundle in force presents the fields differently from how they are stored. */
  stored_fields: z.optional(JsonObject),
})
export type ExportedEvent = z.infer<typeof ExportedEvent>

/** What central holds of a person, either for real or in one dry run. */
const SubjectData = z.object({
  consent: ConsentReport,
  events: z.array(ExportedEvent),
  expired_events: z.number(),
  features: JsonObject,
  counts_from: z.record(z.string(), z.string()),
  noisy: z.object({
    features: z.array(z.string()),
    reports: z.array(
      z.object({
        metric: z.string().nullable(),
        purpose: z.string(),
        period_end: z.string(),
        by_device: Counts,
      }),
    ),
  }),
  dimensions: JsonObject,
  decisions: z.array(DecisionView),
  /** The person's rows in every other table, by the table's name. */
  other: z.record(z.string(), z.array(z.record(z.string(), z.unknown()))),
})

const WrittenIdentity = z.union([z.string(), z.object({ anonymous_id: z.string() })])

/** What identity mapping holds of a person. */
const MappedData = z.object({
  identity: WrittenIdentity.nullable(),
  marketing_subject_id: z.string().nullable(),
  pseudonyms: z.array(z.object({ subject_id: z.string(), generation: z.number() })),
  contacts: z.object({
    /** `suppressed` is the reason why nothing may be sent to an address. */
    email: z
      .object({
        address: z.string(),
        suppressed: z.string().nullable(),
        opt_outs: z.array(z.object({ purpose: z.string(), at: z.number(), is_own: z.boolean() })).optional(),
      })
      .nullable(),
    push: z.array(
      z.object({
        slot: z.string(),
        address: z.object({ endpoint: z.string(), keys: z.object({ p256dh: z.string(), auth: z.string() }) }),
        suppressed: z.string().nullable(),
      }),
    ),
  }),
  /** The profile values by name, each with the purpose under which it was stored. */
  profile: z.record(
    z.string(),
    z.object({ value: z.union([z.string(), z.number(), z.boolean()]), purpose: z.string() }),
  ),
  referrals: z.object({
    referred: z.number(),
    was_referred_at: z.string().nullable(),
    codes_expire_at: z.array(z.string()),
  }),
})

export const SubjectExport = z.object({
  type: z.literal('subject_export'),
  version: z.literal(1),
  network: Id,
  exported_at: z.string(),
  subject_id: z.string(),
  ...MappedData.partial().shape,
  ...SubjectData.partial().shape,
  /** The other ids of the person. Their events and decisions are among the person's own. */
  merged: z.array(
    MappedData.pick({ identity: true, pseudonyms: true }).extend({
      merged_at: z.string(),
      consent_history: ConsentReport.shape.history,
    }),
  ),
  receipts: z.array(AuditReceipt),
  receipts_missing: z.array(z.object({ decision_id: z.string(), reason: z.string() })),
  dry_runs: z.record(z.string(), SubjectData),
})
export type SubjectExport = z.infer<typeof SubjectExport>

export const EXPORT_SUBJECT = operation({
  method: 'POST',
  path: '/api/subjects/export',
  summary: 'Export all that is held of a person',
  roles: ['compliance'],
  recorded: 'by_route',
  body: OfPerson,
  response: SubjectExport,
  reportsProgress: true,
})
