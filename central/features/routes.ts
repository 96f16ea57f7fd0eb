import * as z from 'zod'
import type { Bundle } from '../../contracts/bundle.ts'
import type { Api } from '../../daemon/http.ts'
import { ChannelName } from '../../protocols/records/registry.ts'
import { READERS } from '../../protocols/roles.ts'
import { type Clock, instant } from '../../protocols/time.ts'
import type { Database } from '../db/database.ts'
import { cohortSizes, globalValues } from './survey.ts'

const Query = z.strictObject({ channel: ChannelName.optional() })

interface FeatureRoutesInit {
  database: Database
  bundleInForce(channel: string | undefined): Promise<Bundle>
  clock: Clock
}

export function featureRoutes(admin: Api, { database, bundleInForce, clock }: FeatureRoutesInit): void {
  for (const [name, survey] of Object.entries({ metrics: globalValues, cohorts: cohortSizes })) {
    admin.get(
      `/api/semantic/${name}`,
      { schema: { summary: `Work out the ${name} over everyone`, roles: READERS, querystring: Query } },
      async (request) => {
        const bundle = await bundleInForce(request.query.channel)
        const now = clock()
        return { contract_id: bundle.id, as_of: instant(now), [name]: await survey(database, bundle, now) }
      },
    )
  }
}
