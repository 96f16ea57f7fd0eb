import { featuresAt } from '../features/store.ts'
import { consents, everySelected, historiesOf, membersOf } from '../insights/population.ts'
import type { Candidate, Producer } from './findings.ts'

/** Counts what each cohort's members did in the week. Its floor is about volume, and proves no anonymity. */
export const aggregateCohorts: Producer = async (scope) => {
  const { bundle, now, week } = scope
  const { cohort_sample_floor } = scope.config
  const cohorts = [...bundle.cohorts.values()].map((cohort) => ({ cohort, sample_size: 0, events: 0 }))
  await everySelected(scope, { purposes: [] }, async (tx, people) => {
    await scope.alive(tx)
    if (cohorts.length === 0) return
    const histories = await historiesOf(tx, people, week)
    const activity = new Map(
      people.map((subject) => [
        subject,
        histories.get(subject.key)?.filter(({ purpose }) => consents(bundle, subject, [purpose])).length ?? 0,
      ]),
    )
    const active = people.filter((subject) => activity.get(subject))
    const standings = await featuresAt(tx, bundle, active, now)
    for (const tally of cohorts) {
      for (const member of membersOf(tally.cohort, standings, now)) {
        tally.sample_size++
        tally.events += activity.get(member) ?? 0
      }
    }
  })
  const candidates = cohorts
    .filter(({ sample_size }) => sample_size >= cohort_sample_floor)
    .map(
      ({ cohort, ...measures }): Candidate => ({ signal: 'cohort_aggregation', key: cohort.name, measures }),
    )
  return {
    candidates,
    counters: { cohort_sample_floor, rejected_below_floor: cohorts.length - candidates.length },
  }
}
