import type { Capability, Core } from '../core.ts'
import { replayJournal } from '../events/ingest/replay.ts'
import { recoveryRoutes } from '../storage/recovery.ts'
import { replayKeyEndings } from './devices/endings.ts'
import { inPages, type Journal } from './identity/journal.ts'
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
  const replay = async (journal: Journal): Promise<number> => {
    await renameAll(database, identity.recovery)
    const [erased, bundle] = [await eraser.replay(journal), await core.realBundle()]
    await inPages(journal.facts(), identity.recovery.restateFacts)
    await replayKeyEndings(journal, database, identity.recovery)
    return replayJournal(journal, { database, identities: identity.recovery, erased, bundle }, clock)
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
    },
    stop: () => Promise.all([eraser.stop(), rotation.stop(), pruning.stop()]),
  }
}
