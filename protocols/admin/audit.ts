import * as z from 'zod'
import { BodyLine } from '../audit/bodies.ts'
import { Ulid } from '../audit/header.ts'
import { AuditReceipt } from '../audit/receipt.ts'
import { Id } from '../canonical.ts'
import { JsonObject } from '../devices/action.ts'
import { READERS } from '../roles.ts'
import { Rfc3339 } from '../time.ts'
import { QueryInteger } from './fields.ts'
import { operation } from './operation.ts'

// The audit log.

export const SEAL_EPOCH = operation({
  method: 'POST',
  path: '/api/audit/seal',
  summary: 'Close the epoch now',
  roles: ['operate'],
  recorded: 'log_only',
  response: z.object({
    epoch: z.number(),
    id: Id,
    record_count: z.number(),
    merkle_root: Id,
    /** The peer that has stored the root. */
    held_by: z.string(),
  }),
})

export const RECHECK_LOG = operation({
  method: 'POST',
  path: '/api/audit/recheck',
  summary: 'Check the whole audit log now',
  roles: ['operate', 'sec_audit'],
  recorded: 'log_only',
  reportsProgress: true,
  response: z.object({ records: z.number() }),
})

export const BodyPage = z.object({
  bodies: z.array(BodyLine),
  /** These two count the records of the period, and of the token's classes, that are left out. */
  expired: z.number(),
  unsealed: z.number(),
  next: z.number().nullable(),
})
export type BodyPage = z.infer<typeof BodyPage>

export const LIST_AUDIT_BODIES = operation({
  method: 'GET',
  path: '/api/audit/bodies',
  summary: 'Read a page of the sealed audit bodies of the classes that the token may read',
  roles: READERS,
  recorded: 'log_only',
  query: z.strictObject({
    from: z.optional(Rfc3339),
    to: z.optional(Rfc3339),
    start: QueryInteger.min(0).default(0),
  }),
  cursor: 'start',
  response: BodyPage,
})

const SearchText = z.string().regex(/^[^\p{Cc}\p{Cs}]{1,200}$/u, 'expected one line of text')

/** It is sent in a body and not in the URL, because people will type an identity into any search box. */
export const AuditQuery = z.strictObject({
  id: Ulid.optional(),
  text: SearchText.optional(),
  audit_class: SearchText.optional(),
  only_decisions: z.boolean().optional(),
  from: z.optional(Rfc3339),
  to: z.optional(Rfc3339),
  before: z.int().min(0).optional(),
})
export type AuditQuery = z.infer<typeof AuditQuery>

export const FoundRecord = z.object({
  index: z.number(),
  record_id: z.string(),
  audit_class: z.string(),
  recorded_at: z.string(),
  is_sealed: z.boolean(),
  /** The salt and the body are null once the body has expired. */
  salt: z.string().nullable(),
  body: z.nullable(JsonObject),
})
export type FoundRecord = z.infer<typeof FoundRecord>

export const AuditSearchPage = z.object({
  /** The newest first. */
  records: z.array(FoundRecord),
  /** The `before` of the next request. A page may be empty and still have one. */
  next: z.number().nullable(),
})
export type AuditSearchPage = z.infer<typeof AuditSearchPage>

export const SEARCH_AUDIT = operation({
  method: 'POST',
  path: '/api/audit/search',
  summary: 'Search the audit records of the classes that the token may read',
  roles: READERS,
  recorded: 'log_only',
  body: AuditQuery,
  cursor: 'before',
  response: AuditSearchPage,
})

/** Any peer gives a receipt to whoever knows the record's id, so this checks no audit class. */
export const GET_RECEIPT = operation({
  method: 'GET',
  path: '/api/audit/receipts/:id',
  summary: "Give a sealed record's receipt",
  roles: READERS,
  params: z.strictObject({ id: Ulid }),
  response: AuditReceipt,
})
