import type { VariantReadout } from '../../../../protocols/admin/experiments.ts'
import type { Interval } from '../../../../protocols/admin/fields.ts'
import { reportOn } from '../../../decisions/experiments/report.ts'
import { Z } from '../../../decisions/experiments/statistics/rates.ts'
import { headcount, MIN_GROUP, roundAmount, share } from '../../insights/disclosure.ts'
import type { ToolContext } from './tool.ts'

/**
 * Estimates Kish's effective number of people behind a mean, from its standard error. It is low if a few
 * people make up most of the mean.
 */
function contributors(people: number, mean: number, [low, high]: Interval): number {
  return mean === 0 ? 0 : 1 / (((high - low) / (2 * Z * mean)) ** 2 + 1 / people)
}

function figuresOf({ variant, people, mean, interval }: VariantReadout, isRate: boolean) {
  if (people === null || mean === null) return { variant, people: null, mean: null }
  const about = { variant, people: headcount(people) }
  if (isRate) return { ...about, mean: share(Math.round(mean * people), people) }
  return {
    ...about,
    mean: interval && contributors(people, mean, interval) >= MIN_GROUP ? roundAmount(mean) : null,
  }
}

/**
 * Returns the part of an experiment's report that may go to a provider. The full report is exact, and meant
 * for staff.
 */
export async function experimentFigures(
  { core, bundle, now, signal }: ToolContext,
  id: string,
): Promise<object> {
  const report = await reportOn(core, { bundle, id, now }, { signal })
  const { verdict, winner, is_final, guardrails } = report
  const metrics = report.metrics.map(({ metric, goal, is_rate, variants }) => {
    const figures = variants.map((each) => figuresOf(each, is_rate))
    return {
      metric,
      goal,
      variants: figures.map((own, index) => {
        const test = variants[index]?.against_control?.sequential
        const isShown = test && own.mean !== null && figures[0]?.mean !== null
        return { ...own, sequential_p: isShown ? Number(test.p.toPrecision(1)) : null }
      }),
    }
  })
  const breached = guardrails
    .filter(({ is_breached }) => is_breached)
    .map(({ metric, variant }) => ({ metric, variant }))
  return { experiment: id, verdict, winner, is_final, metrics, breached }
}
