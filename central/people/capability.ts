import type { Capability, Core } from '../core.ts'
import type { Journal } from '../identity/journal.ts'
import { replayJournal } from '../ingest/replay.ts'
import { recoveryRoutes } from '../recovery.ts'
import { rightsRoutes } from '../rights/routes.ts'

/** People's rights, and their survival of a restore. */
export function peopleCapability(core: Core): Capability {
  const { database, identity, eraser, clock } = core
  const replay = async (from: Journal): Promise<number> =>
    replayJournal(
      from,
      {
        database,
        identities: identity.recovery,
        erased: await eraser.replay(from),
        bundle: await core.realBundle(),
      },
      clock,
    )
  return {
    adminRoutes(admin) {
      rightsRoutes(admin, core, eraser)
      recoveryRoutes(admin, { ...core, replay })
    },
    start: () => eraser.start(),
    stop: () => eraser.stop(),
  }
}
