import type { Bundle } from '../../../contracts/bundle.ts'
import { serve } from '../../../daemon/admin/serve.ts'
import type { Api } from '../../../daemon/http/server.ts'
import { COMPUTE_COHORTS, COMPUTE_METRICS, GET_COUNTS_FROM } from '../../../protocols/admin/events.ts'
import { type Clock, instant } from '../../../protocols/time.ts'
import type { Database } from '../../storage/db/database.ts'
import type { Questions } from '../../storage/questions/questions.ts'
import { countsFrom } from './coverage.ts'
import { COHORT_SIZES, GLOBAL_VALUES } from './population-values.ts'

interface FeatureRoutesInit {
  database: Database
  questions: Questions
  bundleInForce(channel: string | undefined): Promise<Bundle>
  clock: Clock
}

export function featureRoutes(
  admin: Api,
  { database, questions, bundleInForce, clock }: FeatureRoutesInit,
): void {
  const current = async (channel: string | undefined) => {
    const [bundle, now] = [await bundleInForce(channel), clock()]
    return { bundle, now, heading: { contract_id: bundle.id, as_of: instant(now) } }
  }
  serve(admin, COMPUTE_METRICS, async ({ query }, _reply, waiter) => {
    const { bundle, now, heading } = await current(query.channel)
    return { ...heading, metrics: await questions.ask(GLOBAL_VALUES, { bundle, now, asked: null }, waiter) }
  })
  serve(admin, COMPUTE_COHORTS, async ({ query }, _reply, waiter) => {
    const { bundle, now, heading } = await current(query.channel)
    return { ...heading, cohorts: await questions.ask(COHORT_SIZES, { bundle, now, asked: null }, waiter) }
  })
  serve(admin, GET_COUNTS_FROM, async ({ query }) => {
    const { bundle, now, heading } = await current(query.channel)
    return { ...heading, counts_from: await database.transaction((tx) => countsFrom(tx, bundle, now)) }
  })
}
