import * as z from 'zod'
import {
  AttributionQuestion,
  FunnelQuestion,
  RetentionQuestion,
} from '../../../../protocols/admin/insights.ts'
import { PulseError } from '../../../../protocols/errors.ts'
import { READERS } from '../../../../protocols/roles.ts'
import { ATTRIBUTION_FIGURES } from '../../insights/attribution.ts'
import { FUNNEL_FIGURES } from '../../insights/funnel.ts'
import { METRIC_FIGURE } from '../../insights/metric.ts'
import { RETENTION_FIGURES } from '../../insights/retention.ts'
import { experimentFigures } from './experiment-figures.ts'
import { Name, tool } from './tool.ts'

const NO_COHORT = { cohort: true } as const

export const readMetric = tool({
  name: 'read_metric',
  description:
    'Reads a figure about everyone or a cohort, never about one person. Give exactly one of name, funnel, ' +
    'retention, attribution and experiment. A metric of each person gives the number of people and their mean.',
  roles: READERS,
  input: z.strictObject({
    name: Name.optional().describe('A metric of the bundle'),
    window: z
      .enum(['1d', '7d', '30d', '90d', '365d'])
      .optional()
      .describe("Shortens the named metric's window"),
    cohort: Name.optional(),
    funnel: FunnelQuestion.omit(NO_COHORT).optional(),
    retention: RetentionQuestion.omit(NO_COHORT).optional(),
    attribution: AttributionQuestion.omit(NO_COHORT).optional(),
    experiment: Name.optional().describe("An experiment's id, for its results over everyone in it"),
  }),
  async run({ cohort, window, ...asked }, context) {
    if (Object.keys(asked).length === 1) {
      const days = window && Number.parseInt(window, 10)
      if (asked.name) return context.ask(METRIC_FIGURE, { name: asked.name, cohort, days })
      if (window)
        throw new PulseError('usage', 'window can be used only with name; the other figures take from and to')
      if (asked.experiment) {
        if (cohort) throw new PulseError('usage', 'an experiment takes no cohort')
        return experimentFigures(context, asked.experiment)
      }
      if (asked.funnel) return context.ask(FUNNEL_FIGURES, { ...asked.funnel, cohort })
      if (asked.retention) return context.ask(RETENTION_FIGURES, { ...asked.retention, cohort })
      if (asked.attribution) {
        const found = await context.ask(ATTRIBUTION_FIGURES, { ...asked.attribution, cohort })
        // The values came from events, and one that many share can still name a person, such as a referrer.
        for (const row of found.rows) row.value = await context.redactor.redact(row.value.slice(0, 300))
        return found
      }
    }
    throw new PulseError('usage', 'give exactly one of name, funnel, retention, attribution and experiment')
  },
})
