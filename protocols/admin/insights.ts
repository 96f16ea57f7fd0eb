import * as z from 'zod'
import { Id } from '../canonical.ts'
import { READERS } from '../roles.ts'
import { Interval, OnChannel } from './fields.ts'
import { operation } from './operation.ts'

// Figures about groups of people. A count or a share is null if its group is too small to be shown.

const Day = z.iso.date('expected a date such as 2026-01-31')
const EventName = z.string().max(200)
const withinDays = (byDefault: number) => z.int().min(1).max(365).default(byDefault)
const Figure = z.number().nullable()

/** Whole UTC days only. A period that could be moved by a second could be made to differ by one person. */
export const Days = z.strictObject({
  from: Day.optional().describe('The first UTC day'),
  to: Day.optional().describe('The last UTC day; by default today'),
})

export const PeriodQuestion = Days.extend({ cohort: z.string().max(200).optional() })

export const Coverage = z.object({
  from: z.string(),
  to: z.string(),
  /** What may make the figures too low. */
  caveats: z.array(z.string()),
})
export type Coverage = z.infer<typeof Coverage>

function insight<Question extends z.core.$ZodShape, Figures extends z.core.$ZodShape>(
  name: string,
  summary: string,
  question: z.ZodObject<Question, z.core.$strict>,
  figures: z.ZodObject<Figures>,
) {
  return {
    method: 'POST',
    path: `/api/insights/${name}`,
    summary,
    roles: READERS,
    recorded: 'log_only',
    reportsProgress: true,
    body: question.extend(OnChannel.shape),
    response: figures.extend({ contract_id: Id, min_group: z.number() }),
  } as const
}

export const FunnelQuestion = PeriodQuestion.extend({
  steps: z.array(EventName).min(2).max(10),
  within_days: withinDays(7),
})

export const Funnel = Coverage.extend({
  within_days: z.number(),
  steps: z.array(z.object({ event: z.string(), people: Figure, of_first: Figure, of_previous: Figure })),
})
export type Funnel = z.infer<typeof Funnel>

export const FUNNEL = operation(
  insight('funnel', 'Count the people who took some steps in order', FunnelQuestion, Funnel),
)

export const RetentionQuestion = PeriodQuestion.extend({
  start: EventName.describe('People are grouped by when they first did this'),
  returning: EventName.optional().describe('What counts as coming back; by default the same event'),
  interval: z.enum(['day', 'week']).default('week'),
  intervals: z.int().min(1).max(60).default(8),
})

export const RetentionReport = Coverage.extend({
  interval: z.enum(['day', 'week']),
  /** `returned[0]` is the interval after the first. An interval that has not ended is left out. */
  rows: z.array(
    z.object({
      started: z.string(),
      people: Figure,
      returned: z.array(z.object({ people: Figure, share: Figure })),
    }),
  ),
})
export type RetentionReport = z.infer<typeof RetentionReport>

export const RETENTION = operation(
  insight('retention', 'Count the people who came back', RetentionQuestion, RetentionReport),
)

export const AttributionQuestion = PeriodQuestion.extend({
  dimension: z.string().max(200).describe('A person is credited to the first value that it had'),
  conversion: EventName,
  within_days: withinDays(30),
})

export const Converted = z.object({ people: Figure, converted: Figure, share: Figure })
export type Converted = z.infer<typeof Converted>

export const Attribution = Coverage.extend({
  within_days: z.number(),
  rows: z.array(Converted.extend({ value: z.string() })),
  /** Everyone whose value has no row. A rare value could itself point to a person. */
  other: Converted,
})
export type Attribution = z.infer<typeof Attribution>

export const ATTRIBUTION = operation(
  insight('attribution', 'Count conversions by first touch', AttributionQuestion, Attribution),
)

export const HoldoutQuestion = Days.extend({ metric: z.string().max(200) })

const GroupMean = z.object({ people: Figure, mean: Figure })

export const HoldoutReport = Coverage.extend({
  metric: z.string(),
  share: z.number(),
  held_out: GroupMean,
  others: GroupMean,
  difference: z
    .object({
      /** How far the others' mean lies above the holdout's. */
      value: z.number(),
      /** The 95% confidence interval. It is valid only if the result is read once. */
      interval: Interval,
      /** Whether the interval excludes 0. */
      is_clear: z.boolean(),
    })
    .nullable(),
})
export type HoldoutReport = z.infer<typeof HoldoutReport>

export const HOLDOUT = operation(
  insight('holdout', 'Compare the holdout with everyone else', HoldoutQuestion, HoldoutReport),
)
