import { resolve } from 'node:path'
import type { Bundle } from '../contracts/bundle.ts'
import { createHttpServer } from '../daemon/http.ts'
import { type Listener, listen } from '../daemon/listener.ts'
import { serveOpenApi } from '../daemon/openapi.ts'
import type { CreateRole, Problem } from '../daemon/role.ts'
import { Job } from '../dht/job.ts'
import { messageOf, PulseError } from '../protocols/errors.ts'
import { MINUTE, SECOND } from '../protocols/time.ts'
import { bodyRoutes } from './audit/bodies.ts'
import { appendRecords, metaEntry } from './audit/log.ts'
import { auditSource } from './audit/proofs.ts'
import { Recheck } from './audit/recheck.ts'
import { auditRoutes } from './audit/routes.ts'
import { Sealer } from './audit/sealer.ts'
import { AuditState } from './audit/state.ts'
import { TakeUp } from './audit/take-up.ts'
import { authoringRoutes } from './authoring/routes.ts'
import { centralParts } from './backup.ts'
import { cautionOf } from './caution.ts'
import type { CentralConfig } from './config.ts'
import { Feed } from './decisions/feed.ts'
import { decisionRoutes } from './decisions/routes.ts'
import { Scheduler } from './decisions/scheduler.ts'
import { Dispatcher } from './dispatch/dispatcher.ts'
import { dispatchRoutes } from './dispatch/routes.ts'
import { featureRoutes } from './features/routes.ts'
import { Journal } from './identity/journal.ts'
import { Contracts } from './ingest/contracts.ts'
import { Intake } from './ingest/intake.ts'
import { rejectionRoutes } from './ingest/rejections.ts'
import { replayJournal } from './ingest/replay.ts'
import { ingestRoutes } from './ingest/routes.ts'
import { tidier } from './ingest/tidier.ts'
import { Writer } from './ingest/writer.ts'
import { type Keyring, Keys } from './keys.ts'
import { recallRoots, recoveryRoutes } from './recovery.ts'
import { scrubber } from './retention/scrubber.ts'
import { Eraser } from './rights/eraser.ts'
import { rightsRoutes } from './rights/routes.ts'
import { openStorage } from './storage.ts'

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
    const sealer = new Sealer({
      ...audit,
      key: () => keys.audit,
      beforeLeaving: async (root) => journal?.appendRoot(root),
      channel: channels[0] as string,
      interval,
    })
    const recheck = new Recheck(audit)
    const takeUp = new TakeUp(database, peer.ledger, clock)
    const { blocker, doubt, mayAct } = cautionOf(peer.ledger, keys, state, sealer)

    const contracts = new Contracts(peer)
    const recordAuthority = (): Promise<void> => takeUp.record()
    const feed = new Feed()
    const deciding = { database, channels, recordAuthority, feed, clock, log }
    const writer = new Writer({
      ...deciding,
      identities,
      journal,
      contracts,
      blocker,
      doubt,
      recoveredAt: () => state.flags.recovered_at ?? -Infinity,
    })
    const intake = new Intake({ peer, writer, keys, clock })
    const bundleNamed = contracts.named
    const bundleOf = async (channel: string, now: number): Promise<Bundle | undefined> =>
      (await contracts.termsOf(channel, now)).current
    const bundleInForce = async (channel = channels[0] as string): Promise<Bundle> => {
      if (!channels.includes(channel))
        throw new PulseError('dry_run_channel', `central acts only on ${channels.join(', ')}`, 'usage')
      const bundle = await bundleOf(channel, clock())
      if (!bundle)
        throw new PulseError('no_contract', `${channel} has no contract that central can run`, 'unknown')
      return bundle
    }
    const scheduler = new Scheduler({ ...deciding, peer, bundleOf, bundleNamed, mayAct })
    const scrubbing = scrubber({ ...deciding, peer, bundleOf, bundleNamed, mayAct })
    const realBundle = (): Promise<Bundle | undefined> => bundleOf(channels[0] as string, clock())
    const rights = { ...deciding, identities, journal, peer, realBundle, bundleOf, blocker }
    const eraser = new Eraser(rights)
    const sending = { ...deciding, peer, identities, bundleOf, mayAct, replica, dir, targets: config.targets }
    const dispatcher = new Dispatcher(sending)

    const following = new Job(
      async () => {
        await keys.refresh()
        if (mayAct()) await takeUp.record()
        return SECOND
      },
      (error) => log.error({ error: messageOf(error) }, 'cannot take up the registry and pointers'),
      MINUTE,
    )
    const tidying = tidier(database, clock, log)

    const server = createHttpServer(log)
    serveOpenApi(server, { title: 'Pulse public API', url: config.public_url })
    ingestRoutes(server, intake)
    let listener: Listener | undefined
    const stop = async (): Promise<void> => {
      await dispatcher.stop()
      await Promise.all(
        [writer, scheduler, sealer, recheck, following, tidying, scrubbing, eraser].map((part) =>
          part.stop(),
        ),
      )
      await Promise.all([listener?.close(), state.idle()])
      await storage.close()
    }
    listener = await state
      .open({ created_at: clock(), journal: journal?.id })
      .then(() => journal && recallRoots(journal, peer))
      .then(() =>
        listen(server, config.public_listen, {
          setting: 'central.public_tls',
          tls: config.public_tls,
          dir,
          log,
        }),
      )
      .catch(async (error: unknown) => {
        await stop()
        throw error
      })

    const problems = (): (Problem | undefined)[] => [
      blocker() ?? sealer.problem,
      state.flags.journal === journal?.id
        ? undefined
        : { code: 'journal_changed', message: 'journal_dir is not the journal that the backups rely on' },
      writer.failure === undefined ? undefined : { code: 'ingest_failing', message: writer.failure },
      scheduler.failure === undefined ? undefined : { code: 'schedule_failing', message: scheduler.failure },
      ...dispatcher.problems,
      ...channels
        .map((channel) => contracts.flawOf(channel, clock()))
        .map((flaw) => flaw && { code: flaw.reason, message: flaw.message }),
    ]
    return {
      publicUrl: config.public_url ?? listener.url,
      receive: (_sender, parcel) => intake.acceptParcel(parcel),
      loadOf: () => ({ own: 0, total: 0, fill: writer.fill }),
      audit: auditSource(database),
      status: () => ({ queue_depth: writer.depth, problems: problems().flatMap((problem) => problem ?? []) }),
      warnings: () => dispatcher.warnings,
      backupParts: (backup) => centralParts({ dir, config, storage, state, journal }, backup),
      // A log that must not grow is no reason to lock the operator out. The node's own log has the action.
      async recordAdmin(action) {
        if (blocker()) return
        await database.transaction((tx) => appendRecords(tx, [metaEntry('admin_action', clock(), action)]))
      },
      adminRoutes(admin) {
        rejectionRoutes(admin, database, clock)
        auditRoutes(admin, sealer, recheck, peer)
        bodyRoutes(admin, database)
        decisionRoutes(admin, database, { peer, channels, bundleNamed, clock })
        rightsRoutes(admin, rights, eraser)
        dispatchRoutes(admin, { ...sending, bundleInForce, blocker, doubt })
        featureRoutes(admin, { database, bundleInForce, clock })
        authoringRoutes(admin, { database, identities, feed, bundleInForce, bundleNamed, blocker, clock })
        const replay = async (from: Journal): Promise<number> =>
          replayJournal(
            from,
            { ...storage, erased: await eraser.replay(from), bundle: await realBundle() },
            clock,
          )
        recoveryRoutes(admin, { state, sealer, peer, journal, replay, clock })
      },
      start() {
        peer.records.subscribe(() => following.wake())
        for (const part of [sealer, recheck, scheduler, eraser, dispatcher]) part.start()
        for (const job of [following, tidying, scrubbing]) job.wake()
      },
      stop,
    }
  }
}
