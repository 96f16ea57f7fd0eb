import { serve, type Waiter } from '../../../daemon/admin/serve.ts'
import { ATTRIBUTION, FUNNEL, HOLDOUT, RETENTION } from '../../../protocols/admin/insights.ts'
import type { Capability, Core } from '../../core.ts'
import type { PopulationQuestion } from '../../events/features/people-pages.ts'
import { ATTRIBUTION_FIGURES } from './attribution.ts'
import { MIN_GROUP } from './disclosure.ts'
import { FUNNEL_FIGURES } from './funnel.ts'
import { HOLDOUT_FIGURES } from './holdout.ts'
import { RETENTION_FIGURES } from './retention.ts'

/** Serves figures about groups of people. They are computed on request, so they cost ingest nothing. */
export function insightsCapability({ questions, bundleInForce, clock }: Core): Capability {
  const answer =
    <Asked, Figures>(question: PopulationQuestion<Asked, Figures>) =>
    async ({ body }: { body: Asked & { channel?: string } }, _reply: unknown, waiter: Waiter) => {
      const bundle = await bundleInForce(body.channel)
      const figures = await questions.ask(question, { bundle, now: clock(), asked: body }, waiter)
      return { contract_id: bundle.id, min_group: MIN_GROUP, ...figures }
    }
  return {
    adminRoutes(admin) {
      serve(admin, FUNNEL, answer(FUNNEL_FIGURES))
      serve(admin, RETENTION, answer(RETENTION_FIGURES))
      serve(admin, ATTRIBUTION, answer(ATTRIBUTION_FIGURES))
      serve(admin, HOLDOUT, answer(HOLDOUT_FIGURES))
    },
  }
}
