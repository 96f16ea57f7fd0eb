import type { FastifyInstance } from 'fastify'
import * as z from 'zod'
import type { Bundle } from '../../contracts/bundle.ts'
import { PulseError } from '../../protocols/errors.ts'
import { parse } from '../../protocols/parse.ts'
import { ChannelName } from '../../protocols/records/registry.ts'
import { type Clock, instant } from '../../protocols/time.ts'
import type { Database } from '../db/database.ts'
import { cohortSizes, globalValues } from './survey.ts'

const Query = z.strictObject({ channel: ChannelName.optional() })

interface FeatureRoutesInit {
  database: Database
  /** Those that central acts on. The first is the default. */
  channels: string[]
  bundleOf(channel: string, now: number): Promise<Bundle | undefined>
  clock: Clock
}

export function featureRoutes(
  admin: FastifyInstance,
  { database, channels, bundleOf, clock }: FeatureRoutesInit,
): void {
  for (const [name, survey] of Object.entries({ metrics: globalValues, cohorts: cohortSizes })) {
    admin.get(`/api/semantic/${name}`, async (request) => {
      const { channel = channels[0] as string } = parse(Query, request.query, 'the query')
      if (!channels.includes(channel))
        throw new PulseError('channel_not_acted_on', `central acts only on ${channels.join(', ')}`, 'usage')
      const now = clock()
      const bundle = await bundleOf(channel, now)
      if (!bundle)
        throw new PulseError('no_contract', `${channel} has no contract that central can run`, 'unknown')
      return { contract_id: bundle.id, as_of: instant(now), [name]: await survey(database, bundle, now) }
    })
  }
}
