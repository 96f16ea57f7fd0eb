import * as z from 'zod'
import type { PopulationQuestion } from '../../events/features/people-pages.ts'
import type { Period } from '../insights/period.ts'
import type { ShadowConfig } from './config.ts'

export const JobType = z.enum(['decision_pattern_mining', 'cohort_aggregation'])
export type JobType = z.infer<typeof JobType>

/** These minimums are constants, so that no config can lower them. */
export const MIN_USERS = 5
export const MIN_TENANTS = 2

/** An HMAC-SHA-256, as a `bytes(32)` field holds it. */
export const QueryPseudonym = z.string().regex(/^[\w-]{43}$/)

const Count = z.int().min(0)

const ShadowCandidate = z.discriminatedUnion('signal', [
  z.strictObject({
    signal: z.literal('repeat_search_proxy'),
    key: QueryPseudonym,
    measures: z.strictObject({
      distinct_users: z.int().min(MIN_USERS),
      distinct_tenants: z.int().min(MIN_TENANTS),
      searches: Count,
      repeat_searches: Count,
    }),
  }),
  z.strictObject({
    signal: z.literal('cohort_aggregation'),
    key: z.string().regex(/^[A-Za-z][\w.-]{0,127}$/),
    measures: z.strictObject({ sample_size: Count, events: Count }),
  }),
])
export type ShadowCandidate = z.infer<typeof ShadowCandidate>

/**
 * All that a run may store: exactly these keys, and no text except a query's pseudonym or a cohort's name.
 */
export const ShadowFindings = z.strictObject({
  candidates: z.array(ShadowCandidate),
  counters: z.partialRecord(
    z.enum([
      'searches',
      'searches_without_tenant',
      'searches_without_pseudonym',
      'rejected_few_users',
      'rejected_few_tenants',
      'rejected_below_floor',
      'cohort_sample_floor',
      'expired_event_types',
    ]),
    Count,
  ),
})
export type ShadowFindings = z.infer<typeof ShadowFindings>

export interface ShadowQuery {
  week: Period
  config: ShadowConfig
}

/** A shadow job. It throws a `PulseError` whose code becomes the reason for a failure. */
export type ShadowJob = PopulationQuestion<ShadowQuery, ShadowFindings>
