import { serve } from '../../daemon/admin/serve.ts'
import type { Api } from '../../daemon/http/server.ts'
import type { Peer } from '../../dht/peer.ts'
import { type Assurances, RECOVER } from '../../protocols/admin/node.ts'
import type { Progress, ResponseOf } from '../../protocols/admin/operation.ts'
import { checkRoots } from '../../protocols/audit/roots.ts'
import { PulseError } from '../../protocols/errors.ts'
import type { Root } from '../../protocols/records/root.ts'
import { encodeRecord, type Signed } from '../../protocols/records/signed.ts'
import { type Clock, instant } from '../../protocols/time.ts'
import { appendRecords, metaEntry } from '../audit/log.ts'
import type { LostRecords } from '../audit/lost-records.ts'
import { rejoinFederationLog } from '../audit/rejoin.ts'
import { awaitPeer } from '../audit/routes.ts'
import type { EpochSealer } from '../audit/sealer.ts'
import { type AuditState, setFlag } from '../audit/state.ts'
import type { IdentityClients } from '../people/identity/callers.ts'
import type { Journal } from '../people/identity/journal.ts'
import type { Eraser } from '../people/rights/eraser.ts'
import type { CentralStorage } from './open.ts'
import type { StoreMonitor } from './store-monitor.ts'
import { eraseUnmappedSubjects } from './unmapped.ts'

interface RecoveryInit {
  state: AuditState
  sealer: EpochSealer
  peer: Peer
  storage: CentralStorage
  stores: StoreMonitor
  lostRecords: LostRecords
  eraser: Eraser
  journal: Journal
  /** Applies the erasures and revocations that the database lacks, and returns the number of revocations. */
  replay(journal: Journal): Promise<number>
  identity: Pick<IdentityClients, 'recovery' | 'ingest'>
  clock: Clock
}

/** Whether the journal is known to have every revocation and erasure that the databases have lost. */
function hasJournal({ state: { flags }, stores, journal }: RecoveryInit): boolean {
  if (journal.id || flags.restored?.taken_at) return journal.id !== undefined && journal.id === flags.journal
  if (!journal.localId || journal.localId !== flags.local_journal) return false
  return flags.restored?.has_journal || stores.isFolderAhead
}

function checkGrounds(init: RecoveryInit, { own_restore, without_journal }: Assurances): void {
  const { state, stores, journal } = init
  const { restored } = state.flags
  const obstacle = stores.blockers.find(({ code }) => code !== 'database_behind')
  if (obstacle) throw new PulseError(obstacle.code, obstacle.message)
  if (!restored && !own_restore) {
    const message = state.hasDiverged
      ? 'the federation holds a root that central lacks. If you restored the database by other means, add ' +
        '--own-restore. If not, the audit key has leaked and must be replaced'
      : (stores.blocker?.message ?? 'central was not restored, so there is nothing to recover from')
    throw new PulseError('not_restored', message)
  }
  if (!without_journal && !hasJournal(init)) {
    const cause =
      journal.id || restored?.taken_at
        ? 'central.journal_dir does not hold the journal that was in use. Point it there and restart. If the journal is gone,'
        : "with no central.journal_dir the journal is in central's folder, and may be as old as the databases."
    const message = `${cause} --without-journal goes on, and forgets the revocations and erasures that it lacks`
    throw new PulseError('no_journal', message)
  }
}

/** Central must know nobody whom identity mapping has forgotten, or they could never be erased. */
async function checkMapping({ identity, state }: RecoveryInit): Promise<void> {
  const [theirs, ours] = [await identity.recovery.restoredFrom(null), state.flags.restored?.taken_at]
  if (theirs !== null && ours && Date.parse(ours) > theirs) {
    const message = `identity mapping was restored from ${instant(theirs)}, and central from ${ours}`
    throw new PulseError('mapping_behind', `${message}; restore central from a backup that is no newer`)
  }
}

/** Gives the record store the journal's roots that it lacks. Returns the highest epoch among them. */
export async function restoreJournalRoots(journal: Journal, { ledger, records }: Peer): Promise<number> {
  const missing: Signed<Root>[] = []
  for await (const root of journal.roots()) if (root.payload.epoch > ledger.roots.height) missing.push(root)
  missing.sort((a, b) => a.payload.epoch - b.payload.epoch)
  await records.admit(missing.map(encodeRecord))
  return missing.at(-1)?.payload.epoch ?? 0
}

/** Revocations come first, and the gap is declared in a root. Only then does central work again. */
async function recover(
  init: RecoveryInit,
  assurances: Assurances,
  actor: string,
  onProgress: ((progress: Progress) => void) | undefined,
): Promise<ResponseOf<typeof RECOVER>> {
  const { state, storage, stores, eraser, identity, sealer, peer, journal, replay, clock } = init
  checkGrounds(init, assurances)
  if (!assurances.alone) {
    const problem = 'recovery needs a peer, to learn which epochs were sealed; add --alone if there is none'
    await awaitPeer(peer, () => peer.neighbours.all.some(({ caughtUp }) => caughtUp), problem)
  }
  const signedUpTo = await restoreJournalRoots(journal, peer)
  if (signedUpTo > peer.ledger.roots.height && !assurances.alone) {
    const message = `central signed epoch ${signedUpTo}, but lacks the registry or the roots before it; wait for more peers`
    throw new PulseError('behind', message, 'unknown')
  }
  await checkMapping(init)
  // From here on every replica waits, and a recovery that is cut short can be run again.
  await state.runExclusive(() => {
    checkGrounds(init, assurances)
    const restored = { taken_at: state.flags.restored?.taken_at ?? null, has_journal: hasJournal(init) }
    return state.update((tx) => setFlag(tx, 'restored', restored))
  })
  // The next two steps go through everybody, which can take longer than a caller waits for a silent node.
  onProgress?.({ done: 0, total: 2, phase: 'replaying the journal' })
  const revocations = await replay(journal)
  onProgress?.({ done: 1, total: 2, phase: 'comparing with identity mapping' })
  const lost = storage.watermarks.identity.lost.map(({ at }) => at)
  await identity.recovery.endRecovery(lost.length > 0 ? Math.max(...lost) : null)
  await storage.mapping.check()
  const unmapped = await eraseUnmappedSubjects(storage.database, identity.ingest, (ids) =>
    eraser.eraseUnmapped(ids),
  )

  return state.runExclusive(async () => {
    checkGrounds(init, assurances)
    const { roots } = peer.ledger
    const federation = roots.height + roots.settled > 0 ? checkRoots(peer.ledger).roots : []
    const backup_taken_at = state.flags.restored?.taken_at ?? null
    await stores.acceptLoss()
    await state.update(async (tx) => {
      const gap = { backup_taken_at, ...(await rejoinFederationLog(tx, federation)) }
      await appendRecords(tx, [
        metaEntry('recovery', clock(), { ...gap, revocations, unmapped, ...assurances, actor }),
      ])
      await init.lostRecords.giveUp(tx)
      await setFlag(tx, 'gap', gap)
      await setFlag(tx, 'restored', undefined)
      await setFlag(tx, 'recovered_at', clock())
      await setFlag(tx, 'journal', journal.id)
      await setFlag(tx, 'local_journal', journal.localId)
    })
    const { epoch, restored } = (await sealer.sealWhileExclusive()).payload
    return {
      epoch,
      ...restored,
      revocations_replayed: revocations,
      unmapped_erased: unmapped,
      journal_lines_unreadable: [...journal.unreadable],
    }
  })
}

export function recoveryRoutes(admin: Api, init: RecoveryInit): void {
  serve(admin, RECOVER, ({ body, actor }, _reply, { onProgress }) =>
    recover(init, body, actor.name, onProgress),
  )
}
