import type { Problem } from '../daemon/role.ts'
import { SECOND } from '../protocols/time.ts'
import type { Ledger } from '../protocols/trust/ledger.ts'
import type { Sealer } from './audit/sealer.ts'
import type { AuditState } from './audit/state.ts'
import type { Keys } from './keys.ts'

/** After this, a central that hears from nobody goes by what it holds, as it does when cut off. */
const FIRST_PEER_WAIT = 10 * SECOND

/** When central holds back. */
export interface Caution {
  blocker(): Problem | undefined
  /** The channel may be halted without central knowing. */
  doubt(): Problem | undefined
  /** What central does unasked also waits until it has heard from a peer, however long that takes. */
  mayAct(): boolean
}

export function cautionOf(ledger: Ledger, keys: Keys, state: AuditState, sealer: Sealer): Caution {
  const startedAt = performance.now()
  const blocker = (): Problem | undefined => keys.problem ?? state.blocker
  const doubt = (): Problem | undefined => {
    if (ledger.isFrozen)
      return { code: 'registry_conflict', message: 'rival registries have frozen authority' }
    return performance.now() - startedAt < FIRST_PEER_WAIT ? sealer.problem : undefined
  }
  return { blocker, doubt, mayAct: () => !blocker() && !doubt() && sealer.hasHeardFederation }
}
