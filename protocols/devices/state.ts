import * as z from 'zod/mini'
import { Id } from '../canonical.ts'
import { AssignmentInputs } from '../experiments/assignment-inputs.ts'
import { Instant } from '../time.ts'
import { JsonObject } from './action.ts'

/** What a device needs to know of its person in order to act by itself. */
export const PersonState = z.object({
  /** Changes whenever anything else here does. */
  tag: z.string(),
  subject_id: z.string(),
  generation: z.int(),
  /** The consent for every purpose. `granted_at` is null for a grant by default, or one that gave no time. */
  consent: z.record(
    z.string(),
    z.object({ granted: z.boolean(), granted_at: z.nullable(Instant), revoked_at: z.nullable(Instant) }),
  ),
  paused_rules: z.array(z.string()),
  /** Only the features and dimensions that client rules read, under the bundle `contract_id`. */
  snapshot: z.object({
    contract_id: z.nullable(Id),
    features: JsonObject,
    subject: JsonObject,
    /** When rules last decided, and the recent actions of the types that client rules propose. */
    history: z.optional(z.string()),
  }),
  /** Variants, flags and their pauses. Null if the bundle has neither experiments nor flags. */
  assignments: z.nullable(AssignmentInputs),
})
export type PersonState = z.infer<typeof PersonState>
