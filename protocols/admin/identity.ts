import * as z from 'zod'
import { Ulid } from '../audit/header.ts'
import { Signature } from '../records/signed.ts'
import { Rfc3339 } from '../time.ts'
import { QueryInteger } from './fields.ts'
import { operation } from './operation.ts'

// Salt rotations, and the access log of identity mapping.

const Approval = z.strictObject({ rotation_id: Ulid, signature: Signature })

export const Rotation = z.object({
  rotation_id: z.string(),
  state: z.enum(['requested', 'expired', 'running', 'completed']),
  reason: z.string(),
  requested_by: z.string(),
  requested_at: z.string(),
  approved_by: z.string().nullable(),
  generation: z.number().nullable(),
})
export type Rotation = z.infer<typeof Rotation>

export const REQUEST_ROTATION = operation({
  method: 'POST',
  path: '/api/identity/rotations',
  summary: 'Request a rotation of the salt',
  roles: ['rotate_salt'],
  recorded: 'by_route',
  body: Approval.extend({ reason: z.string().trim().min(1).max(500) }),
  response: Rotation,
})

export const APPROVE_ROTATION = operation({
  method: 'POST',
  path: '/api/identity/rotations/approve',
  summary: "Approve another signer's rotation",
  roles: ['rotate_salt'],
  recorded: 'by_route',
  body: Approval,
  response: Rotation,
})

export const Generation = z.object({
  generation: z.number(),
  created_at: z.string(),
  /** How many people have a pseudonym of this generation. */
  people: z.number(),
})
export type Generation = z.infer<typeof Generation>

export const LIST_ROTATIONS = operation({
  method: 'GET',
  path: '/api/identity/rotations',
  summary: 'List the generations and rotations',
  roles: ['rotate_salt', 'operate', 'sec_audit'],
  response: z.object({ generations: z.array(Generation), rotations: z.array(Rotation) }),
})

export const AccessPage = z.object({
  accesses: z.array(
    z.object({
      at: z.string(),
      caller: z.string(),
      operation: z.string(),
      reason: z.string(),
      count: z.number(),
      outcome: z.string(),
    }),
  ),
  next: z.number().nullable(),
})
export type AccessPage = z.infer<typeof AccessPage>

export const LIST_IDENTITY_ACCESSES = operation({
  method: 'GET',
  path: '/api/identity/accesses',
  summary: "Read a page of identity mapping's access log",
  roles: ['sec_audit', 'compliance'],
  query: z.strictObject({
    after: QueryInteger.min(0).default(0),
    since: z.optional(Rfc3339),
    caller: z.string().max(64).optional(),
    denied: z.stringbool().optional(),
  }),
  cursor: 'after',
  response: AccessPage,
})
