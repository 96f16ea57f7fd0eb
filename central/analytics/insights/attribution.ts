import type * as z from 'zod'
import type { Attribution, AttributionQuestion, Converted } from '../../../protocols/admin/insights.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { DAY } from '../../../protocols/time.ts'
import { EventReader } from '../../events/features/event-reader.ts'
import type { PastEvent } from '../../events/features/events.ts'
import { type PopulationScope, populationQuestion, remaindersOf } from '../../events/features/people-pages.ts'
import { headcount, MIN_GROUP, share } from './disclosure.ts'
import { coverageOf, periodOf } from './period.ts'
import { named, refuseSampled, selectedPeople } from './population.ts'

const MAX_ROWS = 50

type Group = { people: number; converted: number }

const shown = ({ people, converted }: Group): Converted => ({
  people: headcount(people),
  converted: headcount(converted),
  share: share(converted, people),
})

async function attribution(
  scope: PopulationScope,
  question: z.infer<typeof AttributionQuestion>,
): Promise<Attribution> {
  const { tx, bundle, now } = scope
  const { cohort, within_days } = question
  const { name, type, aggregate, purposes } = named('dimension', question.dimension, bundle.dimensions)
  if (name === 'archetype' || type.inRules.kind === 'timestamp')
    throw new PulseError(
      'unfit_dimension',
      `${name} does not say where people came from; use a dimension such as a campaign`,
      'usage',
    )
  const conversion = named('event', question.conversion, bundle.events)
  const types = [conversion, ...aggregate.events.map((each) => named('event', each, bundle.events))]
  const [period, within] = [periodOf(question, now), within_days * DAY]

  const groups = new Map<string, Group>()
  const touches = await EventReader.open(tx, [aggregate])
  const conversions = await EventReader.open(tx, [], [conversion.storedName])
  const sampled = await EventReader.openSampled(
    tx,
    types.map(({ storedName }) => storedName),
  )
  const isTouch = (event: PastEvent): boolean => aggregate.observe(event) !== undefined
  const selection = { cohort, purposes: [...purposes, ...types.map(({ purpose }) => purpose)] }
  for await (const page of selectedPeople(scope, selection)) {
    // People whose first touch has expired are left out, or a later touch would be taken for their first.
    const remainders = await remaindersOf(tx, page, [aggregate])
    const people = page.filter(({ key }) => !remainders.has(key))
    const samples = await sampled.ofPage(people, -Infinity, period.to + within - 1)
    for (const { key } of people) refuseSampled(samples.of(key), types)

    const later = await conversions.ofPage(people, period.from - 1, period.to + within - 1)
    const credit = (key: number, touch: PastEvent | undefined): void => {
      if (!touch || touch.emittedAt < period.from || touch.emittedAt >= period.to) return
      const value = String(aggregate.observe(touch))
      const group = groups.get(value) ?? { people: 0, converted: 0 }
      groups.set(value, group)
      group.people++
      const converts = ({ emittedAt }: PastEvent) =>
        emittedAt >= touch.emittedAt && emittedAt <= touch.emittedAt + within
      if (later.of(key).some(converts)) group.converted++
    }
    // Most people's first event of a source's type is their first touch, and the others need not be read.
    const firsts = await touches.firstOf(people)
    const unsure: number[] = []
    for (const { key } of people) {
      const [first] = firsts.of(key)
      if (first && !isTouch(first)) unsure.push(key)
      else credit(key, first)
    }
    const others = await touches.inSpans(unsure.map((key) => [key, Number.MIN_SAFE_INTEGER, period.to]))
    for (const key of unsure) credit(key, others.of(key).find(isTouch))
  }

  // Rows are sorted by their rounded size, or the order would reveal what the rounding hides.
  const size = ({ people }: Group): number => headcount(people) ?? 0
  const ranked = [...groups].sort(([a, one], [b, two]) => size(two) - size(one) || (a < b ? -1 : 1))
  const large = ranked.slice(0, MAX_ROWS).filter(([, { people }]) => people >= MIN_GROUP)
  const other = { people: 0, converted: 0 }
  for (const [, { people, converted }] of ranked.slice(large.length)) {
    other.people += people
    other.converted += converted
  }
  const rows = large.map(([value, group]) => ({ value, ...shown(group) }))
  return { ...coverageOf(period, types, now), within_days, rows, other: shown(other) }
}

export const ATTRIBUTION_FIGURES = populationQuestion('attribution', attribution)
