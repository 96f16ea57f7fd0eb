import type * as z from 'zod'
import type { Funnel, FunnelQuestion } from '../../../protocols/admin/insights.ts'
import { DAY } from '../../../protocols/time.ts'
import type { PastEvent } from '../../events/features/events.ts'
import { type PopulationScope, populationQuestion } from '../../events/features/people-pages.ts'
import { headcount, share } from './disclosure.ts'
import { coverageOf, periodOf } from './period.ts'
import { everyHistory, named } from './population.ts'

/** How many steps a person took in order, in their best attempt that began before `lastStart`. */
export function stepsTaken(
  history: Pick<PastEvent, 'type' | 'emittedAt'>[],
  steps: string[],
  within: number,
  lastStart: number,
): number {
  // For each step, this holds the latest start from which the step was reached, because that attempt has the
  // most time left.
  const starts: number[] = []
  for (const { type, emittedAt } of history) {
    // The steps are checked backwards, so that one event never counts as two steps.
    for (let step = Math.min(starts.length, steps.length - 1); step > 0; step--) {
      const start = starts[step - 1] as number
      if (type === steps[step] && emittedAt - start <= within) starts[step] = start
    }
    if (type === steps[0] && emittedAt < lastStart) starts[0] = emittedAt
  }
  return starts.length
}

async function funnel(scope: PopulationScope, question: z.infer<typeof FunnelQuestion>): Promise<Funnel> {
  const { cohort, within_days } = question
  const types = question.steps.map((name) => named('event', name, scope.bundle.events))
  const [period, within] = [periodOf(question, scope.now), within_days * DAY]
  const stored = types.map(({ storedName }) => storedName)
  const reached = types.map(() => 0)
  await everyHistory(scope, { types, cohort, from: period.from, to: period.to + within }, (history) => {
    const taken = stepsTaken(history, stored, within, period.to)
    for (let step = 0; step < taken; step++) (reached[step] as number)++
  })
  const steps = reached.map((people, step) => ({
    event: question.steps[step] as string,
    people: headcount(people),
    of_first: share(people, reached[0] as number),
    of_previous: share(people, reached[step - 1] ?? people),
  }))
  return { ...coverageOf(period, types, scope.now), within_days, steps }
}

export const FUNNEL_FIGURES = populationQuestion('funnel', funnel)
