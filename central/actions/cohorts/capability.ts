import { serve } from '../../../daemon/admin/serve.ts'
import { RESYNC_COHORT } from '../../../protocols/admin/exports.ts'
import { instant } from '../../../protocols/time.ts'
import { requireRecording } from '../../audit/recording.ts'
import type { Capability, Core } from '../../core.ts'
import { CohortSyncer } from './sync.ts'

export function cohortSyncCapability(core: Core): Capability {
  const syncer = new CohortSyncer(core)
  return {
    adminRoutes(admin) {
      serve(admin, RESYNC_COHORT, async ({ params: { cohort }, body }) => {
        requireRecording(core)
        const channel = body.channel ?? (core.channels[0] as string)
        const bundle = await core.bundleInForce(channel)
        return { cohort, before: instant(await syncer.resync({ channel, cohort, bundle })) }
      })
    },
    problems: () => [
      syncer.failure
        ? { code: 'dispatch_failing', message: `cannot sync a cohort: ${syncer.failure}` }
        : undefined,
    ],
    start: () => syncer.start(),
    stop: () => syncer.stop(),
  }
}
