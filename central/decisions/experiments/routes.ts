import { serve } from '../../../daemon/admin/serve.ts'
import type { Api } from '../../../daemon/http/server.ts'
import {
  LIST_EXPERIMENTS,
  PAUSE_EXPERIMENT,
  REPORT_EXPERIMENT,
  RESUME_EXPERIMENT,
} from '../../../protocols/admin/experiments.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { requireRecording } from '../../audit/recording.ts'
import type { Core } from '../../core.ts'
import { setExperimentPause } from './assignments/controls.ts'
import { describeBreach } from './guardrails.ts'
import { overviewOf } from './overview.ts'
import { notFound, reportOn } from './report.ts'

export function experimentRoutes(
  admin: Api,
  core: Pick<Core, 'database' | 'questions' | 'bundleInForce' | 'blocker' | 'clock'>,
): void {
  const { database, bundleInForce, clock } = core

  serve(admin, LIST_EXPERIMENTS, async ({ query }) => {
    const bundle = await bundleInForce(query.channel)
    return database.transaction((tx) => overviewOf(tx, bundle, clock()))
  })

  serve(admin, REPORT_EXPERIMENT, async ({ query: { channel, id, cached } }, _reply, waiter) => {
    const bundle = await bundleInForce(channel)
    return reportOn(core, { bundle, id, now: clock(), isCached: cached === 'true' }, waiter)
  })

  for (const operation of [PAUSE_EXPERIMENT, RESUME_EXPERIMENT]) {
    serve(admin, operation, async ({ body: { channel, id, reason }, actor }, _reply, waiter) => {
      requireRecording(core)
      const isPaused = operation === PAUSE_EXPERIMENT
      const bundle = await bundleInForce(channel)
      const kind = bundle.flags.has(id) ? 'flag' : 'experiment'
      if (kind === 'experiment' && !bundle.experiments.has(id)) throw notFound(bundle, id)
      if (kind === 'experiment' && !isPaused) {
        // The signers set the limit, so no operator may overrule it.
        const { guardrails } = await reportOn(core, { bundle, id, now: clock() }, waiter)
        const breach = guardrails.find(({ is_breached }) => is_breached)
        if (breach)
          throw new PulseError(
            'guardrail_breached',
            `${describeBreach(breach)}; only a signed bundle can change the limit`,
          )
      }
      await database.transaction((tx) =>
        setExperimentPause(tx, { kind, id, isPaused, reason, actor: actor.name }, clock()),
      )
      return { id, kind, paused: isPaused } as const
    })
  }
}
