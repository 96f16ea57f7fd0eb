import type { Params } from '../../protocols/devices/operations.ts'
import type { Engine } from '../core/engine.ts'
import { Refusal } from '../core/line.ts'
import type { Membership } from '../core/membership.ts'
import { ENDINGS, sessionById } from '../core/sessions.ts'
import { SlowDown } from '../core/transport.ts'
import type { Session, Transaction } from '../core/vault.ts'
import type { LocalContract } from './contract.ts'

export interface Parts {
  engine: Engine
  membership: Membership
  contract: LocalContract
}

/** These refusals are about the key or the call, and not about what it carried. */
const NOT_ITS_FAULT = [...ENDINGS, 'unknown_key', 'stale_call', 'replayed', 'unknown_operation']

/** Runs `work` on a session as it is now, with the contract that any tab last verified. */
export function withSession<T>(
  { engine, contract }: Parts,
  session: Session | undefined,
  work: (tx: Transaction, session: Session) => Promise<T>,
): Promise<T | undefined> {
  return engine.vault.update(async (tx) => {
    await contract.read(tx)
    const current = session && sessionById(tx, session.id)
    return current && work(tx, current)
  })
}

/** Returns false if it must be sent again later. What central refuses is counted as dropped. */
export async function submit(
  { engine, membership }: Parts,
  session: Session,
  operation: 'decided' | 'aggregate',
  params: object,
): Promise<boolean> {
  try {
    await membership.call(session, operation, params as Params<typeof operation>)
  } catch (error) {
    // Events need not wait for this. But a session that is leaving must not end without it.
    if (error instanceof SlowDown && !session.isLeaving) return false
    if (!(error instanceof Refusal) || NOT_ITS_FAULT.includes(error.code)) throw error
    const type = operation === 'decided' ? 'a decision' : 'a report'
    engine.vault.drop({ reason: error.code, type, detail: error.message })
  }
  return true
}
