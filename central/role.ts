import type { Bundle } from '../contracts/bundle.ts'
import { createHttpServer, listen } from '../daemon/http.ts'
import type { CreateRole, Problem } from '../daemon/role.ts'
import { Job } from '../dht/job.ts'
import type { Peer } from '../dht/peer.ts'
import { messageOf } from '../protocols/errors.ts'
import { DAY, HOUR, MINUTE } from '../protocols/time.ts'
import { auditSource } from './audit/proofs.ts'
import { auditRoutes } from './audit/routes.ts'
import { Sealer } from './audit/sealer.ts'
import type { CentralConfig } from './config.ts'
import { decisionRoutes } from './decisions/routes.ts'
import { Scheduler } from './decisions/scheduler.ts'
import { featureRoutes } from './features/routes.ts'
import { Contracts } from './ingest/contracts.ts'
import { Intake } from './ingest/intake.ts'
import { ingestRoutes } from './ingest/routes.ts'
import { dropIdleResults } from './ingest/streams.ts'
import { Writer } from './ingest/writer.ts'
import type { Keyring } from './keys.ts'
import { openStorage } from './storage.ts'

/** Longer than a relay keeps a batch. */
const RESULTS_KEPT = 8 * DAY

export interface CentralInit {
  dir: string
  config: CentralConfig
  keys: Keyring
  identityKey: Uint8Array
}

function keyProblem({ ledger, key }: Peer, keys: Keyring): Problem | undefined {
  const named = ledger.registry?.central
  const isNamed =
    named?.peer_keys.includes(key.publicKey) &&
    named.action_key === keys.action.publicKey &&
    named.sealing_key === keys.sealing.publicKey
  return isNamed
    ? undefined
    : { code: 'wrong_keys', message: "the registry does not name this node's keys as central's" }
}

/** The central profile: ingest, identity mapping, decisions and the audit log. */
export function centralRole({ dir, config, keys, identityKey }: CentralInit): CreateRole {
  return async ({ peer, clock, log }) => {
    const storage = await openStorage(dir, config, peer.ledger.network, identityKey)
    const { database, identities } = storage
    const { channels } = config

    const sealer = new Sealer({
      database,
      peer,
      key: keys.audit,
      channel: channels[0] as string,
      interval: config.epoch_minutes * MINUTE,
      clock,
      log,
    })
    const blocker = (): Problem | undefined => keyProblem(peer, keys) ?? sealer.divergence
    const contracts = new Contracts(peer)
    const writer = new Writer({ database, identities, contracts, blocker, clock, log })
    const intake = new Intake({
      peer,
      writer,
      channels,
      actionKey: keys.action,
      openingKey: keys.sealing,
      clock,
    })
    const bundleOf = async (channel: string, now: number): Promise<Bundle | undefined> =>
      (await contracts.termsOf(channel, now)).current
    const scheduler = new Scheduler({ database, peer, channels, bundleOf, blocker, clock, log })
    const tidying = new Job(
      () => database.transaction((tx) => dropIdleResults(tx, clock() - RESULTS_KEPT)).then(() => HOUR),
      (error) => log.warn({ error: messageOf(error) }, 'cannot drop old batch results'),
      HOUR,
    )

    const server = createHttpServer(log)
    ingestRoutes(server, intake)
    const stop = async (): Promise<void> => {
      await Promise.all([writer.stop(), scheduler.stop(), sealer.stop(), tidying.stop()])
      await server.close()
      await storage.close()
    }
    const publicUrl = await sealer
      .open()
      .then(() => listen(server, config.public_listen))
      .catch(async (error: unknown) => {
        await stop()
        throw error
      })

    const problems = (): (Problem | undefined)[] => [
      blocker(),
      writer.failure === undefined ? undefined : { code: 'ingest_failing', message: writer.failure },
      scheduler.failure === undefined ? undefined : { code: 'schedule_failing', message: scheduler.failure },
      ...channels
        .map((channel) => contracts.flawOf(channel, clock()))
        .map((flaw) => flaw && { code: flaw.reason, message: flaw.message }),
    ]
    return {
      publicUrl,
      receive: (_sender, parcel) => intake.acceptParcel(parcel),
      audit: auditSource(database),
      status: () => ({ queue_depth: writer.depth, problems: problems().flatMap((problem) => problem ?? []) }),
      adminRoutes(admin) {
        auditRoutes(admin, sealer, peer)
        decisionRoutes(admin, database)
        featureRoutes(admin, { database, channels, bundleOf, clock })
      },
      start() {
        sealer.start()
        scheduler.start()
        tidying.wake()
      },
      stop,
    }
  }
}
