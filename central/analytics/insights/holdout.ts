import type * as z from 'zod'
import type { Bundle } from '../../../contracts/bundle.ts'
import type { Interval } from '../../../protocols/admin/fields.ts'
import type { HoldoutQuestion, HoldoutReport } from '../../../protocols/admin/insights.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { isHeldOut } from '../../../protocols/experiments/assignment.ts'
import { units } from '../../decisions/experiments/assignments/tables.ts'
import { totalOf } from '../../decisions/experiments/outcomes.ts'
import { contrastOf } from '../../decisions/experiments/statistics/contrast.ts'
import { sampleRatio, welchT } from '../../decisions/experiments/statistics/fixed-horizon.ts'
import { StratifiedMoments } from '../../decisions/experiments/statistics/stratified-moments.ts'
import { EventReader } from '../../events/features/event-reader.ts'
import { consents, type PopulationScope, populationQuestion } from '../../events/features/people-pages.ts'
import { Contributions, headcount, roundAmount, roundEstimate } from './disclosure.ts'
import { metricsByName } from './metric.ts'
import { coverageOf, periodOf } from './period.ts'
import { named, selectedPeople } from './population.ts'

interface Group {
  people: number | null
  mean: number | null
}

interface Difference {
  /** How far the others' mean lies above the holdout's. */
  value: number
  /** The 95% interval, which is valid for a single analysis. */
  interval: Interval
  /** Whether the interval excludes 0. */
  is_clear: boolean
}

const SKEWED =
  'the holdout is not the share of these people that it should be, so nothing is compared; an experiment may drive people to withdraw consent'

function totalNamed(bundle: Bundle, name: string) {
  const { key, aggregate, formula, isGlobal, purposes } = named('metric', name, metricsByName(bundle))
  if (aggregate && !formula && !isGlobal && aggregate.spec.isZeroWithoutEvents)
    return { key, aggregate, purposes }
  const remedy = 'take a plain count(), sum() or distinct() of each person'
  throw new PulseError('unmeasurable', `${key} cannot be an outcome; ${remedy}`, 'usage')
}

/**
 * CUPED is not used here. The holdout never changes, so experiments have also affected people's earlier
 * values.
 */
function differenceIn(moments: StratifiedMoments): Difference | null {
  const contrast = contrastOf(moments, 1)
  const test = contrast && welchT(contrast)
  if (!test) return null
  const [low, high] = test.interval
  const shown = (value: number): number => roundEstimate(value, high - low)
  return {
    value: shown(contrast.difference),
    interval: [shown(low), shown(high)],
    is_clear: low > 0 || high < 0,
  }
}

/**
 * Measures the effect of all experiments together. Only a random draw separates the two groups, so everyone
 * who could have been in an experiment counts, exposed or not: nobody knows who in the holdout would have
 * been exposed.
 */
async function holdout(
  scope: PopulationScope,
  question: z.infer<typeof HoldoutQuestion>,
): Promise<HoldoutReport> {
  const { tx, bundle, now } = scope
  if (bundle.holdout === 0)
    throw new PulseError('no_holdout', 'the bundle has no holdout, so there is no group to compare with')
  const { key, aggregate, purposes } = totalNamed(bundle, question.metric)
  const period = periodOf(question, now)
  const admitting = ['experiments', ...[...bundle.experiments.values()].map(({ split }) => split.purpose)]

  const amounts = new StratifiedMoments()
  const contributions = [new Contributions(), new Contributions()] as const
  const events = await EventReader.open(tx, [aggregate])
  for await (const page of selectedPeople(scope, { purposes })) {
    const willing = page.filter((subject) => admitting.some((name) => consents(bundle, subject, [name])))
    const histories = await events.ofPage(willing, period.from - 1, period.to - 1)
    const keys = willing.map(({ key }) => [key])
    for (const { subject, unit } of await tx.find(units, ['subject'], keys)) {
      const group = isHeldOut(bundle.holdout, unit) ? 0 : 1
      const amount = totalOf(aggregate, { history: histories.of(subject) })
      amounts.add(group, amount)
      contributions[group].add(amount)
    }
  }

  const sizes = [amounts.of(0).n, amounts.of(1).n]
  const expected = [bundle.holdout, 1 - bundle.holdout].map((part) => part * amounts.everyone.n)
  const isFair = !sampleRatio(sizes, expected)?.is_mismatch
  const shown = (group: 0 | 1): Group => ({
    people: headcount(amounts.of(group).n),
    mean: contributions[group].mayShow ? roundAmount(amounts.of(group).y) : null,
  })
  const types = aggregate.events.map((name) => named('event', name, bundle.events))
  const { caveats, ...days } = coverageOf(period, types, now)
  return {
    ...days,
    caveats: isFair ? caveats : [...caveats, SKEWED],
    metric: key,
    share: bundle.holdout,
    held_out: shown(0),
    others: shown(1),
    difference: isFair && contributions.every(({ mayShow }) => mayShow) ? differenceIn(amounts) : null,
  }
}

export const HOLDOUT_FIGURES = populationQuestion('holdout', holdout)
