import { messageOf } from '../../protocols/errors.ts'
import { Job } from '../../protocols/runtime/job.ts'
import { HOUR, SECOND } from '../../protocols/time.ts'
import type { BackgroundContext } from '../decisions/engine/scheduler.ts'
import type { RetentionPolicies } from '../events/retention/policies.ts'
import type { IdentityClients } from './identity/callers.ts'
import { REAL } from './subjects/subjects.ts'

interface ProfilePruningInit extends BackgroundContext {
  retention: RetentionPolicies
  identity: Pick<IdentityClients, 'ingest'>
}

/** Returns a job that deletes the profile values which the contract has dropped, once no rollback can need them. */
export function profilePruning({ peer, retention, identity, mayAct, clock, log }: ProfilePruningInit): Job {
  let lastKept: string | undefined
  const pass = async (): Promise<number> => {
    const policy = mayAct() && peer.mayDelete() ? await retention.policyOf(REAL, clock()) : undefined
    if (!policy?.bundles.channels.some(({ history }) => history.length > 1)) return SECOND
    const bundles = [...policy.inForce, ...policy.bundles.recent]
    const keep = [...new Set(bundles.flatMap(({ profile }) => [...profile.keys()]))].sort()
    if (keep.join() !== lastKept) await identity.ingest.pruneProfiles({ keep }, 'retention')
    lastKept = keep.join()
    return SECOND
  }
  const report = (error: unknown): void =>
    log.error({ error: messageOf(error) }, 'cannot delete the profile values that the contract has dropped')
  return new Job(pass, report, HOUR)
}
