import { join } from 'node:path'
import type { Bundle } from '../contracts/bundle.ts'
import type { Api } from '../daemon/http/server.ts'
import type { Problem, RoleContext } from '../daemon/role.ts'
import { PulseError } from '../protocols/errors.ts'
import { MINUTE } from '../protocols/time.ts'
import { AuthorityRecorder } from './audit/authority-recorder.ts'
import { LostRecords } from './audit/lost-records.ts'
import { EpochSealer } from './audit/sealer.ts'
import { AuditState } from './audit/state.ts'
import type { CentralConfig } from './config.ts'
import { TailFeed } from './decisions/engine/tail-feed.ts'
import { ContractCache } from './events/ingest/contract-cache.ts'
import { Ingest } from './events/ingest/ingest.ts'
import { RetentionPolicies } from './events/retention/policies.ts'
import { ActiveKeys, type Keyring } from './keys.ts'
import { CentralMetrics } from './monitoring/metrics.ts'
import { DeviceDirectory } from './people/devices/directory.ts'
import { SenderLimits } from './people/devices/limits.ts'
import { Eraser } from './people/rights/eraser.ts'
import { openJournal, openStorage } from './storage/open.ts'
import { Questions } from './storage/questions/questions.ts'
import type { QuestionThread } from './storage/questions/threads.ts'
import { StoreMonitor } from './storage/store-monitor.ts'
import { createWriteGate } from './write-gate.ts'

export interface CentralInit {
  dir: string
  config: CentralConfig
  readKeyring(): Promise<Keyring>
  /** `identity.key`, or `callers.key` when identity mapping runs by itself. */
  identityKey: Uint8Array
  /** Whether SQLite runs on a thread of its own. Tests that start many nodes in one process do without. */
  hasSqliteThread?: boolean | undefined
  /** Starts what answers questions. By default that is a worker thread. */
  startQuestionThread?(): QuestionThread
}

/** The routes, status and background work that one part of central adds to the running node. */
export interface Capability {
  publicRoutes?(server: Api): void
  adminRoutes?(admin: Api): void
  problems?(): (Problem | undefined)[]
  warnings?(): Problem[]
  start?(): void
  stop?(): Promise<unknown>
}

/** The stores, keys and writers that capabilities share. Each capability picks the few that it needs. */
export type Core = Awaited<ReturnType<typeof openCore>>

export async function openCore(
  { dir, config, readKeyring, identityKey, hasSqliteThread, startQuestionThread }: CentralInit,
  { peer, clock, log }: RoleContext,
) {
  const { channels } = config
  const mainChannel = channels[0] as string
  const keys = new ActiveKeys(peer, await readKeyring(), readKeyring)
  const replica = peer.host.libp2p.peerId.toString()
  const journal = await openJournal(dir, config, replica)
  const metrics = new CentralMetrics(clock, log)
  const storage = await openStorage(dir, config, peer.ledger.network, identityKey, {
    journal,
    metrics,
    hasSqliteThread,
    mayDelete: peer.mayDelete,
    node: replica,
    clock,
    log,
  })
  const { identity } = storage
  const questions = new Questions({
    database: storage.database,
    location: { url: config.database, file: join(dir, 'central.sqlite'), replica: config.read_replica },
    log,
    startThread: startQuestionThread,
  })
  const database = { ...storage.database, purge: () => questions.purge() }

  const state = new AuditState(database, peer.ledger)
  const isRestored = (): boolean => state.flags.restored !== undefined
  const stores = new StoreMonitor({ storage, journal, peer, isRestored, log })
  state.stores = stores
  const sealer = new EpochSealer({
    database,
    state,
    peer,
    clock,
    log,
    key: () => keys.audit,
    beforeLeaving: async (root) => journal.appendRoot(root),
    channel: mainChannel,
    interval: config.epoch_minutes * MINUTE,
  })
  const authorityRecorder = new AuthorityRecorder(database, peer.ledger, clock)

  const contracts = new ContractCache(peer, config.shadow)
  const bundleOf = async (channel: string, now: number): Promise<Bundle | undefined> =>
    (await contracts.contractsOf(channel, now)).current
  const bundleInForce = async (channel = mainChannel): Promise<Bundle> => {
    if (!channels.includes(channel))
      throw new PulseError('dry_run_channel', `central acts only on ${channels.join(', ')}`, 'usage')
    const bundle = await bundleOf(channel, clock())
    if (!bundle)
      throw new PulseError('no_contract', `${channel} has no contract that central can run`, 'unknown')
    return bundle
  }

  const lostRecords = new LostRecords(peer.ledger)
  const shared = {
    ...{ dir, config, channels, replica, peer, keys, clock, log },
    ...{ storage, stores, database, identity, journal, state, sealer },
    ...{ contracts, bundleOf, bundleInForce, bundleNamed: contracts.named },
    ...createWriteGate({ ledger: peer.ledger, keys, state, sealer, lostRecords }),
    lostRecords,
    questions,
    directory: new DeviceDirectory({ database, clock }),
    limits: new SenderLimits(config.devices.limits, clock, (sender) =>
      metrics.events.note('rate_limit_hit', 1, { sender }),
    ),
    retention: new RetentionPolicies({ peer, channels, identity, bundleOf, bundleNamed: contracts.named }),
    feed: new TailFeed(),
    metrics,
    realBundle: (): Promise<Bundle | undefined> => bundleOf(mainChannel, clock()),
    recordAuthority: (): Promise<void> => authorityRecorder.record(),
    recoveredAt: (): number => state.flags.recovered_at ?? -Infinity,
  }
  const ingest = new Ingest(shared)
  const { writer, outages, submit } = ingest
  // The public address is known once the listener is up, which is before any capability starts.
  return { ...shared, publicUrl: '', ingest, writer, outages, submit, eraser: new Eraser(shared, stores) }
}
