import { MIN_GROUP } from '../../../contracts/disclosure.ts'
import { type Band, MAX_BANDS, type Scale } from '../../../contracts/models/artifact.ts'
import { figure } from './binning.ts'
import { type Judged, meanOf, tiesOf } from './measures.ts'

const Z = 1.959964

type Interval = Pick<Band, 'observed' | 'low' | 'high'>

/** Wilson's 95% interval, which holds for small groups and for rates near 0 or 1. */
function rateOf(people: readonly Judged[]): Interval {
  const observed = meanOf(people, ({ label }) => label)
  const prior = Z ** 2 / people.length
  const centre = (observed + prior / 2) / (1 + prior)
  const margin = Math.sqrt(prior * observed * (1 - observed) + prior ** 2 / 4) / (1 + prior)
  return { observed, low: centre - margin, high: centre + margin }
}

const armOf = (people: readonly Judged[], arm: boolean): Judged[] =>
  people.filter(({ isTreated }) => isTreated === arm)

/** Newcombe's (1998) interval for the difference between the arms. */
function differenceOf(people: readonly Judged[]): Interval {
  const [one, other] = [rateOf(armOf(people, true)), rateOf(armOf(people, false))]
  const observed = one.observed - other.observed
  return {
    observed,
    low: observed - Math.hypot(one.observed - one.low, other.high - other.observed),
    high: observed + Math.hypot(one.high - one.observed, other.observed - other.low),
  }
}

/** Groups of about one size, by score. None is too small to publish, and equal scores are never parted. */
function groupsOf(people: readonly Judged[], scale: Scale): Judged[][] {
  const isEnough = (group: Judged[]): boolean =>
    scale === 'probability'
      ? group.length >= MIN_GROUP
      : [true, false].every((arm) => armOf(group, arm).length >= MIN_GROUP)
  const groups: Judged[][] = []
  let open: Judged[] = []
  let seen = 0
  for (const tie of tiesOf(people)) {
    for (const person of tie) open.push(person)
    seen += tie.length
    const isDue =
      seen * MAX_BANDS >= (groups.length + 1) * people.length && open.length * 2 * MAX_BANDS >= people.length
    if (!isDue || !isEnough(open)) continue
    groups.push(open)
    open = []
  }
  return [...groups.slice(0, -1), [...(groups.at(-1) ?? []), ...open]]
}

export function calibrationOf(people: readonly Judged[], scale: Scale): Band[] {
  return groupsOf(people, scale).map((group, index, groups) => {
    const { observed, low, high } = scale === 'probability' ? rateOf(group) : differenceOf(group)
    // The highest score in a group is one person's, so the edge is put halfway to the next.
    const next = groups[index + 1]?.[0]?.score
    return {
      up_to: next === undefined ? 1 : figure(((group.at(-1) as Judged).score + next) / 2),
      people: group.length,
      predicted: figure(meanOf(group, ({ score }) => score)),
      observed: figure(observed),
      low: figure(low),
      high: figure(high),
    }
  })
}

/** The expected calibration error: how far a group's scores are from what happened, on average. */
export function calibrationErrorOf(bands: readonly Band[]): number {
  const gaps = meanOf(bands, ({ people, predicted, observed }) => people * Math.abs(predicted - observed))
  return gaps / meanOf(bands, ({ people }) => people)
}
