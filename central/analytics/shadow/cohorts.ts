import { sql } from 'kysely'
import { PulseError } from '../../../protocols/errors.ts'
import { membershipReader } from '../../events/features/feature-reader.ts'
import { consents, peoplePages, populationQuestion, spanning } from '../../events/features/people-pages.ts'
import { integer, selectRows } from '../../storage/db/json-rows.ts'
import type { ShadowCandidate, ShadowJob } from './findings.ts'
import { keepsWeek } from './week.ts'

/**
 * Counts what each cohort's members did in the week. The minimum sample size ensures volume, and does not
 * prove anonymity.
 */
export const COHORT_AGGREGATION: ShadowJob = populationQuestion(
  'cohort aggregation',
  async (scope, { week, config }) => {
    const { tx, bundle, now } = scope
    const { cohort_sample_floor } = config
    // Partly expired event types are left out, because their counts would depend on when the week is observed.
    const expired = [...bundle.events.values()]
      .filter((type) => !keepsWeek(type, week, now))
      .map(({ storedName }) => storedName)
    if (expired.length > 0 && expired.length === bundle.events.size)
      throw new PulseError(
        'events_expired',
        "no event type is kept long enough to have all of that week's events",
      )
    const cohorts = [...bundle.cohorts.values()].map((cohort) => ({ cohort, sample_size: 0, events: 0 }))
    const membershipsOf = await membershipReader(scope, [...bundle.cohorts.values()])
    for await (const people of cohorts.length > 0 ? peoplePages(scope) : []) {
      const counts = await selectRows<{
        subject: number
        event_type: string
        purpose: string
        count: number
      }>(
        tx,
        sql`select subject, event_type, purpose, count(*) as count from events
        where ${spanning(people)} and emitted_at >= ${integer(week.from)} and emitted_at < ${integer(week.to)}
        group by subject, event_type, purpose`,
      )
      const byKey = new Map(people.map((person) => [person.key, person]))
      const activity = new Map<number, number>()
      for (const { subject, event_type, purpose, count } of counts) {
        const person = byKey.get(subject)
        if (person && !expired.includes(event_type) && consents(bundle, person, [purpose]))
          activity.set(subject, (activity.get(subject) ?? 0) + count)
      }
      const active = people.filter(({ key }) => activity.has(key))
      const memberships = await membershipsOf(active)
      for (const [index, totals] of cohorts.entries()) {
        for (const { key } of active.filter((_, at) => memberships[index]?.[at] === true)) {
          totals.sample_size++
          totals.events += activity.get(key) ?? 0
        }
      }
    }
    const candidates = cohorts
      .filter(({ sample_size }) => sample_size >= cohort_sample_floor)
      .map(
        ({ cohort, ...measures }): ShadowCandidate => ({
          signal: 'cohort_aggregation',
          key: cohort.name,
          measures,
        }),
      )
    return {
      candidates,
      counters: {
        cohort_sample_floor,
        rejected_below_floor: cohorts.length - candidates.length,
        expired_event_types: expired.length,
      },
    }
  },
)
