import { messageOf } from '../../protocols/errors.ts'
import { Job } from '../../protocols/runtime/job.ts'
import { SECOND } from '../../protocols/time.ts'
import type { Capability, Core } from '../core.ts'
import { replayJournal } from '../events/ingest/replay.ts'
import { recoveryRoutes } from '../storage/recovery.ts'
import { replayKeyEndings } from './devices/endings.ts'
import { inPages, type Journal } from './identity/journal.ts'
import { replayMerges } from './merge-recovery.ts'
import { settleMerges } from './merging/settling.ts'
import { profilePruning } from './profile-pruning.ts'
import { rightsRoutes } from './rights/routes.ts'
import { renameAll } from './rotation/renaming.ts'
import { SaltRotation } from './rotation/rotation.ts'
import { identityRoutes } from './rotation/routes.ts'

/** Serves people's rights, salt rotation, and the recovery that keeps both intact after a restore. */
export function peopleCapability(core: Core): Capability {
  const { database, identity, eraser, clock } = core
  const rotation = new SaltRotation(core)
  const pruning = profilePruning(core)
  const settling = new Job(
    async () => {
      if (!core.blocker()) await settleMerges(database, identity.ingest)
      return SECOND
    },
    (error) => core.log.error({ error: messageOf(error) }, 'cannot finish a merge in identity mapping'),
  )
  const replay = async (journal: Journal): Promise<number> => {
    await renameAll(database, identity.recovery)
    const [erased, bundle] = [await eraser.replay(journal), await core.realBundle()]
    const { merged, revocations } = await replayMerges(journal, core, { erased, bundle })
    // A referrer's count in the facts already includes what a merge added, so the merges come first.
    await settleMerges(database, identity.recovery)
    await inPages(journal.facts(), identity.recovery.restateFacts)
    await replayKeyEndings(journal, database, identity.recovery)
    const stores = {
      database,
      identities: identity.recovery,
      erased: new Set([...erased, ...merged]),
      bundle,
    }
    return revocations + (await replayJournal(journal, stores, clock))
  }
  return {
    adminRoutes(admin) {
      rightsRoutes(admin, core, eraser)
      identityRoutes(admin, identity.admin, rotation)
      recoveryRoutes(admin, { ...core, replay })
    },
    start() {
      eraser.start()
      rotation.start()
      pruning.wake()
      settling.wake()
    },
    stop: () => Promise.all([eraser.stop(), rotation.stop(), pruning.stop(), settling.stop()]),
  }
}
