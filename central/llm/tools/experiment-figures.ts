import { reportOn } from '../../experiments/report.ts'
import type { VariantReadout } from '../../experiments/statistics/readout.ts'
import { blunt, headcount, share } from '../../insights/disclosure.ts'
import type { Scope } from '../../insights/population.ts'

function figuresOf({ variant, people, mean }: VariantReadout, isRate: boolean) {
  if (people === null || mean === null) return { variant, people: null, mean: null }
  return {
    variant,
    people: headcount(people),
    mean: isRate ? share(Math.round(mean * people), people) : blunt(mean),
  }
}

/** An experiment's report is exact, and meant for staff. This is what may leave of it. */
export async function experimentFigures({ database, bundle, now }: Scope, id: string): Promise<object> {
  const report = await reportOn(database, { bundle, id, now, isCached: false })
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
