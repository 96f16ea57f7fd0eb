import { serve } from '../../daemon/admin/serve.ts'
import { CANCEL_BACKFILL, FOLLOW_BACKFILL } from '../../protocols/admin/events.ts'
import type { Capability, Core } from '../core.ts'
import { Backfill } from './backfill/backfill.ts'
import { featureRoutes } from './features/routes.ts'
import { countRoutes } from './ingest/counts.ts'
import { rejectionRoutes } from './ingest/rejections.ts'
import { retentionJob } from './retention/job.ts'

/** Runs ingest, serves the features that events add up to, and deletes what is past its retention. */
export function eventsCapability(core: Core): Capability {
  const { database, ingest, clock } = core
  const retention = retentionJob(core)
  const backfill = new Backfill(core)
  return {
    adminRoutes(admin) {
      rejectionRoutes(admin, database, clock)
      countRoutes(admin, ingest.writer.counts, clock)
      featureRoutes(admin, core)
      serve(admin, FOLLOW_BACKFILL, (_request, _reply, { signal, onProgress }) =>
        backfill.follow(signal, onProgress),
      )
      serve(admin, CANCEL_BACKFILL, () => backfill.cancel())
    },
    problems: () => [ingest.problem, backfill.problem],
    start() {
      ingest.start()
      backfill.start()
      retention.wake()
    },
    stop: () => Promise.all([ingest.stop(), backfill.stop(), retention.stop()]),
  }
}
