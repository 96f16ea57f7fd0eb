import * as z from 'zod/mini'
import { Instant } from '../time.ts'
import { BUCKETS } from './assignment.ts'

export const MAX_EXPERIMENTS = 100
export const MAX_VARIANTS = 10

const Weights = z.array(z.number()).check(z.maxLength(MAX_VARIANTS))
const Assignment = z.object({
  variant: z.string().check(z.maxLength(64)),
  bucket: z.int().check(z.minimum(0), z.maximum(BUCKETS)),
  weights: Weights,
})

/** The inputs from which a device computes its person's variants and flags by itself, even when offline. */
export const AssignmentInputs = z.object({
  unit: z.string(),
  experiments: z.array(
    z.object({
      run: z.string(),
      split: z.object({
        id: z.string(),
        salt: z.string(),
        purpose: z.string(),
        starts_at: z.number(),
        ends_at: z.number(),
        holdout: z.number(),
        rollout: z.number(),
        variants: z.array(z.string()),
        weights: Weights,
        bounds: z.optional(z.tuple([z.number(), z.number()])),
      }),
      is_paused: z.boolean(),
      is_included: z.boolean(),
      is_excluded: z.boolean(),
      kept: z.optional(Assignment),
      weights: z.optional(Weights),
    }),
  ),
  /** The flags, except those that are paused or whose population the person is not in. */
  flags: z.array(z.object({ id: z.string(), rollout: z.number() })),
})
export type AssignmentInputs = z.infer<typeof AssignmentInputs>

/** A device's report that it showed a variant. It may arrive long afterwards. */
export const ExposureReport = z.strictObject({
  run: z.string().check(z.maxLength(128)),
  ...Assignment.shape,
  exposed_at: Instant,
})
export type ExposureReport = z.infer<typeof ExposureReport>

export const ExposureReports = z.strictObject({
  exposures: z.array(ExposureReport).check(z.maxLength(MAX_EXPERIMENTS)),
})
