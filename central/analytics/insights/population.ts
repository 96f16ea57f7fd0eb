import type { EventType } from '../../../contracts/telemetry/read.ts'
import { suggestion } from '../../../policy/catalog.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { EventReader } from '../../events/features/event-reader.ts'
import type { PastEvent } from '../../events/features/events.ts'
import { membershipReader } from '../../events/features/feature-reader.ts'
import {
  consents,
  type Person,
  type PopulationScope,
  peoplePages,
} from '../../events/features/people-pages.ts'
import type { Period } from './period.ts'

export function named<T>(noun: string, name: string, known: ReadonlyMap<string, T>): T {
  const found = known.get(name)
  if (found !== undefined) return found
  const message = `the bundle has no ${noun} "${name}"${suggestion(name, [...known.keys()])}`
  throw new PulseError('unknown_name', message, 'usage')
}

export interface PopulationFilter {
  /** Only people who now consent to all of these purposes are selected. */
  purposes: readonly string[]
  cohort?: string | undefined
}

/** Yields the selected people, a page at a time. */
export async function* selectedPeople(
  scope: PopulationScope,
  { purposes, cohort }: PopulationFilter,
): AsyncGenerator<Person[], void> {
  const { bundle } = scope
  const needed = [...new Set(purposes)]
  const membershipsOf =
    cohort === undefined
      ? undefined
      : await membershipReader(scope, [named('cohort', cohort, bundle.cohorts)])
  for await (const page of peoplePages(scope)) {
    const consenting = page.filter((person) => consents(bundle, person, needed))
    const [isMember] = (await membershipsOf?.(consenting)) ?? []
    yield isMember ? consenting.filter((_, index) => isMember[index] === true) : consenting
  }
}

export function refuseSampled(history: readonly PastEvent[], types: readonly EventType[]): void {
  const sampled = history.find(({ sample }) => sample && sample.rate < 1)
  if (!sampled) return
  const name = types.find(({ storedName }) => storedName === sampled.type)?.name
  throw new PulseError('sampled_events', `${name} was sampled, so it cannot show what each person did`)
}

/** Visits the types and times of each selected person's events of some types in a period. */
export async function everyHistory(
  scope: PopulationScope,
  { types, cohort, from, to }: Period & { types: EventType[]; cohort: string | undefined },
  visit: (history: PastEvent[]) => void,
): Promise<void> {
  const events = await EventReader.open(
    scope.tx,
    [],
    types.map(({ storedName }) => storedName),
  )
  const isSampled = events.types.some((type) => type.isSampled)
  for await (const people of selectedPeople(scope, {
    cohort,
    purposes: types.map(({ purpose }) => purpose),
  })) {
    const histories = await events.ofPage(people, from - 1, to - 1)
    for (const { key } of people) {
      const history = histories.of(key)
      if (isSampled) refuseSampled(history, types)
      visit(history)
    }
  }
}
