import * as z from 'zod'
import { Label } from '../names.ts'
import { READERS } from '../roles.ts'
import { Interval, Line, OnChannel } from './fields.ts'
import { operation } from './operation.ts'

// Experiments and flags.

/** `by` is null when a guardrail stopped it. */
const Pause = z.object({ reason: z.string(), since: z.string(), by: z.string().nullable() })

export const ExperimentVerdict = z.object({
  verdict: z.enum(['too_early', 'undecided', 'winner', 'sample_ratio_mismatch', 'guardrail_breached']),
  winner: z.string().nullable(),
})
export type ExperimentVerdict = z.infer<typeof ExperimentVerdict>

/** `people` is null for a group that is too small to be shown. */
const Exposures = z.array(z.object({ variant: z.string(), people: z.number().nullable() }))

export const ExperimentSummary = z.object({
  kind: z.literal('experiment'),
  id: z.string(),
  status: z.enum(['draft', 'scheduled', 'running', 'paused', 'stopped', 'ended']),
  hypothesis: z.string(),
  method: z.enum(['hash_split', 'thompson', 'ucb']),
  starts_at: z.string(),
  ends_at: z.string(),
  rollout: z.number(),
  holdout: z.number(),
  size_target: z.number(),
  /** The variants with their current weights. */
  variants: z.array(z.object({ id: z.string(), weight: z.number(), rules: z.array(z.string()).readonly() })),
  paused: Pause.nullable(),
  /** From central's latest analysis. */
  latest: ExperimentVerdict.extend({ as_of: z.string(), exposed: Exposures }).nullable(),
})
export type ExperimentSummary = z.infer<typeof ExperimentSummary>

export const FlagSummary = z.object({
  kind: z.literal('flag'),
  id: z.string(),
  status: z.enum(['running', 'paused']),
  description: z.string().nullable(),
  rollout: z.number(),
  paused: Pause.nullable(),
})
export type FlagSummary = z.infer<typeof FlagSummary>

export const ExperimentsOverview = z.object({
  experiments: z.array(ExperimentSummary),
  flags: z.array(FlagSummary),
})
export type ExperimentsOverview = z.infer<typeof ExperimentsOverview>

export const LIST_EXPERIMENTS = operation({
  method: 'GET',
  path: '/api/experiments',
  summary: 'List the experiments and flags',
  roles: [...READERS, 'pause'],
  query: OnChannel,
  response: ExperimentsOverview,
})

export const Sequential = z.object({
  difference: z.number(),
  /** A p-value that stays valid however often the results are read. */
  p: z.number(),
  interval: Interval,
})
export type Sequential = z.infer<typeof Sequential>

export const GuardrailCheck = z.object({
  metric: z.string(),
  variant: z.string(),
  /** The hours after each person's exposure that the check covers. */
  hours: z.number(),
  /** The signed limit on the difference from the control: a maximum for an increase, a minimum for a decrease. */
  limit: z.number(),
  harm: z.enum(['increase', 'decrease']),
  /** Null while there are too few people. */
  sequential: Sequential.nullable(),
  is_breached: z.boolean(),
})
export type GuardrailCheck = z.infer<typeof GuardrailCheck>

/** The primary metric over everyone whose window had closed by the end of a UTC day. */
export const SeriesPoint = z.object({
  day: z.string(),
  variants: z.array(
    z.object({
      variant: z.string(),
      people: z.number(),
      mean: z.number(),
      sequential: Sequential.nullable(),
    }),
  ),
})
export type SeriesPoint = z.infer<typeof SeriesPoint>

export const SampleRatio = z.object({ p: z.number(), is_mismatch: z.boolean() })
export type SampleRatio = z.infer<typeof SampleRatio>

export const FixedHorizon = z.object({
  test: z.enum(['pooled_z', 'welch_t']),
  statistic: z.number(),
  p: z.number(),
  interval: Interval,
})
export type FixedHorizon = z.infer<typeof FixedHorizon>

export const Bayesian = z.object({
  /** The probability that the variant is better than the control. */
  chance_to_beat: z.number(),
  /** What choosing the variant would cost for each person, averaged over the posterior. */
  expected_loss: z.number(),
})
export type Bayesian = z.infer<typeof Bayesian>

export const Comparison = z.object({
  difference: z.number(),
  /** The difference as a share of the control's mean. */
  lift: z.number().nullable(),
  fixed_horizon: FixedHorizon.nullable(),
  cuped: z
    .object({
      difference: z.number(),
      variance_reduction: z.number(),
      fixed_horizon: FixedHorizon.nullable(),
    })
    .nullable(),
  sequential: Sequential.nullable(),
  bayesian: Bayesian.nullable(),
})
export type Comparison = z.infer<typeof Comparison>

/** Every figure is null for a group that is too small. */
export const VariantReadout = z.object({
  variant: z.string(),
  people: z.number().nullable(),
  mean: z.number().nullable(),
  interval: Interval.nullable(),
  against_control: Comparison.nullable(),
})
export type VariantReadout = z.infer<typeof VariantReadout>

export const Readout = z.object({
  metric: z.string(),
  goal: z.enum(['increase', 'decrease']),
  is_rate: z.boolean(),
  variants: z.array(VariantReadout),
})
export type Readout = z.infer<typeof Readout>

export const ExperimentFindings = ExperimentVerdict.extend({
  exposed: Exposures,
  sample_ratio: SampleRatio.nullable(),
  /** The primary metric comes first. */
  metrics: z.array(Readout),
})
export type ExperimentFindings = z.infer<typeof ExperimentFindings>

export const ExperimentResults = ExperimentFindings.extend({
  as_of: z.string(),
  is_final: z.boolean(),
  window_hours: z.number(),
  guardrails: z.array(GuardrailCheck),
  series: z.array(SeriesPoint),
})
export type ExperimentResults = z.infer<typeof ExperimentResults>

export const ExperimentReport = ExperimentResults.extend({
  id: z.string(),
  /** Null once the experiment has left the bundle. The results are then those of central's last analysis. */
  experiment: ExperimentSummary.nullable(),
  /** Each change that a bandit made, oldest first. */
  weights: z.array(z.object({ since: z.string(), weights: z.array(z.number()) })),
})
export type ExperimentReport = z.infer<typeof ExperimentReport>

export const REPORT_EXPERIMENT = operation({
  method: 'GET',
  path: '/api/experiments/report',
  summary: "Work out an experiment's results",
  roles: READERS,
  query: OnChannel.extend({
    id: Label,
    /** Returns central's latest analysis, and computes nothing. */
    cached: z.enum(['true', 'false']).optional(),
  }),
  reportsProgress: true,
  response: ExperimentReport,
})

export const PAUSE_EXPERIMENT = operation({
  method: 'POST',
  path: '/api/experiments/pause',
  summary: 'Pause an experiment or a flag',
  roles: ['pause'],
  recorded: 'by_route',
  body: OnChannel.extend({ id: Label, reason: Line }),
  response: z.object({ id: z.string(), kind: z.enum(['experiment', 'flag']), paused: z.boolean() }),
})

export const RESUME_EXPERIMENT = operation({
  ...PAUSE_EXPERIMENT,
  path: '/api/experiments/resume',
  summary: 'Resume an experiment or a flag',
})
