import { PulseError } from '../../../protocols/errors.ts'
import { EventReader } from '../../events/features/event-reader.ts'
import { populationQuestion } from '../../events/features/people-pages.ts'
import { tenantsOf } from '../../people/devices/tenants.ts'
import { selectedPeople } from '../insights/population.ts'
import { MIN_TENANTS, MIN_USERS, QueryPseudonym, type ShadowCandidate, type ShadowJob } from './findings.ts'
import { searchEventOf } from './search-event.ts'

/** Bounds the memory of a run. */
const MAX_QUERIES = 1_000_000

interface Query {
  users: number
  searches: number
  tenants: Set<string>
}

/**
 * Finds the queries that were made by enough people from enough tenants. The other queries are never stored.
 */
export const SEARCH_MINING: ShadowJob = populationQuestion(
  'search mining',
  async (scope, { week, config }) => {
    const { tx } = scope
    const { query_field } = config
    const type = searchEventOf({ ...scope, week, config })
    const queries = new Map<string, Query>()
    const counters = { searches: 0, searches_without_tenant: 0, searches_without_pseudonym: 0 }
    const reader = await EventReader.openWhole(tx, type.storedName)
    for await (const people of selectedPeople(scope, { purposes: [type.purpose] })) {
      const tenants = await tenantsOf(
        tx,
        people.map(({ key }) => key),
      )
      const histories = await reader.ofPage(people, week.from - 1, week.to - 1)
      for (const { key: subject } of people) {
        const tenant = tenants.get(subject)
        const own = new Set<string>()
        for (const event of histories.of(subject)) {
          counters.searches++
          if (tenant === undefined) counters.searches_without_tenant++
          const { data: key } = QueryPseudonym.safeParse(type.fromStored(event.fields)[query_field])
          if (key === undefined) {
            counters.searches_without_pseudonym++
            continue
          }
          const query = queries.get(key) ?? { users: 0, searches: 0, tenants: new Set() }
          queries.set(key, query)
          query.searches++
          if (!own.has(key)) query.users++
          if (tenant !== undefined) query.tenants.add(tenant)
          own.add(key)
        }
      }
      if (queries.size > MAX_QUERIES)
        throw new PulseError('too_many_queries', `the week has over ${MAX_QUERIES} different queries`)
    }

    const candidates: ShadowCandidate[] = []
    const rejected = { rejected_few_users: 0, rejected_few_tenants: 0 }
    for (const [key, { users, searches, tenants }] of queries) {
      if (users < MIN_USERS) rejected.rejected_few_users++
      else if (tenants.size < MIN_TENANTS) rejected.rejected_few_tenants++
      else {
        const spread = { distinct_users: users, distinct_tenants: tenants.size }
        const measures = { ...spread, searches, repeat_searches: searches - users }
        candidates.push({ signal: 'repeat_search_proxy', key, measures })
      }
    }
    return { candidates, counters: { ...counters, ...rejected } }
  },
)
