import { resolve } from 'node:path'
import { createHttpServer, listen } from '../daemon/http.ts'
import type { CreateRole, Problem } from '../daemon/role.ts'
import { Job } from '../dht/job.ts'
import { messageOf } from '../protocols/errors.ts'
import { DAY, HOUR, MINUTE, SECOND } from '../protocols/time.ts'
import { auditSource } from './audit/proofs.ts'
import { Recheck } from './audit/recheck.ts'
import { auditRoutes } from './audit/routes.ts'
import { Sealer } from './audit/sealer.ts'
import { AuditState } from './audit/state.ts'
import { TakeUp } from './audit/take-up.ts'
import { centralParts } from './backup.ts'
import type { CentralConfig } from './config.ts'
import { decisionRoutes } from './decisions/routes.ts'
import { Journal } from './identity/journal.ts'
import { Contracts } from './ingest/contracts.ts'
import { Intake } from './ingest/intake.ts'
import { ingestRoutes } from './ingest/routes.ts'
import { dropIdleResults } from './ingest/streams.ts'
import { Writer } from './ingest/writer.ts'
import { type Keyring, Keys } from './keys.ts'
import { recoveryRoutes } from './recovery.ts'
import { openStorage } from './storage.ts'

/** Longer than a relay keeps a batch. */
const RESULTS_KEPT = 8 * DAY

export interface CentralInit {
  dir: string
  config: CentralConfig
  readKeyring(): Promise<Keyring>
  identityKey: Uint8Array
}

/** The central profile: ingest, identity mapping, decisions and the audit log. */
export function centralRole({ dir, config, readKeyring, identityKey }: CentralInit): CreateRole {
  return async ({ peer, clock, log }) => {
    const { channels, journal_dir } = config
    const keys = new Keys(peer, await readKeyring(), readKeyring)
    const replica = peer.host.libp2p.peerId.toString()
    const journal = journal_dir ? await Journal.open(resolve(dir, journal_dir), replica) : undefined
    const storage = await openStorage(dir, config, peer.ledger.network, identityKey)
    const { database, identities } = storage

    const state = new AuditState(database, peer.ledger)
    const audit = { database, state, peer, clock, log }
    const interval = config.epoch_minutes * MINUTE
    const sealer = new Sealer({ ...audit, key: () => keys.audit, channel: channels[0] as string, interval })
    const recheck = new Recheck(audit)
    const takeUp = new TakeUp(database, peer.ledger, clock)
    const blocker = (): Problem | undefined => keys.problem ?? state.blocker

    const contracts = new Contracts(peer)
    const recordAuthority = (): Promise<void> => takeUp.record()
    const writer = new Writer({ database, identities, contracts, blocker, recordAuthority, clock, log })
    const intake = new Intake({ peer, writer, channels, keys, clock })

    const following = new Job(
      async () => {
        await keys.refresh()
        if (!blocker() && sealer.hasHeardFederation) await takeUp.record()
        return SECOND
      },
      (error) => log.error({ error: messageOf(error) }, 'cannot take up the registry and pointers'),
      MINUTE,
    )
    const tidying = new Job(
      () => database.transaction((tx) => dropIdleResults(tx, clock() - RESULTS_KEPT)).then(() => HOUR),
      (error) => log.warn({ error: messageOf(error) }, 'cannot drop old batch results'),
      HOUR,
    )

    const server = createHttpServer(log)
    ingestRoutes(server, intake)
    const stop = async (): Promise<void> => {
      await Promise.all([writer, sealer, recheck, following, tidying].map((part) => part.stop()))
      await Promise.all([server.close(), state.idle()])
      await storage.close()
    }
    const publicUrl = await state
      .open(clock())
      .then(() => listen(server, config.public_listen))
      .catch(async (error: unknown) => {
        await stop()
        throw error
      })

    const problems = (): (Problem | undefined)[] => [
      blocker() ?? sealer.problem,
      writer.failure === undefined ? undefined : { code: 'ingest_failing', message: writer.failure },
      ...channels
        .map((channel) => contracts.flawOf(channel, clock()))
        .map((flaw) => flaw && { code: flaw.reason, message: flaw.message }),
    ]
    return {
      publicUrl,
      receive: (_sender, parcel) => intake.acceptParcel(parcel),
      audit: auditSource(database),
      status: () => ({ queue_depth: writer.depth, problems: problems().flatMap((problem) => problem ?? []) }),
      backupParts: (backup) => centralParts({ dir, config, storage, journal }, backup),
      adminRoutes(admin) {
        auditRoutes(admin, sealer, recheck, peer)
        decisionRoutes(admin, database)
        recoveryRoutes(admin, { state, sealer, peer, journal, replay: async () => 0, clock })
      },
      start() {
        peer.records.subscribe(() => following.wake())
        for (const part of [sealer, recheck]) part.start()
        for (const job of [following, tidying]) job.wake()
      },
      stop,
    }
  }
}
