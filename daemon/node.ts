import { multiaddr } from '@multiformats/multiaddr'
import { Peer } from '../dht/peer.ts'
import type { StoredRecord } from '../dht/storage/record-store.ts'
import { GET_STATUS, type NodeStatus } from '../protocols/admin/node.ts'
import type { Id } from '../protocols/canonical.ts'
import { messageOf, PulseError } from '../protocols/errors.ts'
import { HEADERS, PROOF } from '../protocols/exchanges/audit.ts'
import { describeRecord } from '../protocols/records/any.ts'
import { REPORTS } from '../protocols/reports/exchange.ts'
import type { Log } from '../protocols/runtime/log.ts'
import type { Clock } from '../protocols/time.ts'
import { consoleRoutes } from './admin/console-routes.ts'
import { federationRoutes } from './admin/federation-routes.ts'
import { registryRoutes } from './admin/registry-routes.ts'
import { serve } from './admin/serve.ts'
import { createAdminServer } from './admin/server.ts'
import { sessionRoutes } from './admin/session-routes.ts'
import { ConsoleSessions } from './admin/sessions.ts'
import { tokenRoutes } from './admin/token-routes.ts'
import { Tokens } from './admin/tokens.ts'
import { Archive } from './audit/archive.ts'
import { Witness } from './audit/witness.ts'
import { nodeFrames } from './backup/node-part.ts'
import { BackupScheduler } from './backup/scheduler.ts'
import { serveCheckIns } from './check-ins.ts'
import { COMMUNITY_TIER, type NodeConfig } from './config.ts'
import { absentGatewayRoutes } from './gateway/absent.ts'
import { listen, proxyTest, type TlsConfig } from './http/listener.ts'
import { healthLog } from './monitoring/health-log.ts'
import { monitoringRoutes } from './monitoring/routes.ts'
import { statusOf } from './monitoring/status.ts'
import { resolveName } from './network/dns.ts'
import { nodeTransports } from './network/transports.ts'
import { serveBatches, serveCalls } from './relay/admission.ts'
import { BeaconReceiver } from './relay/beacon-receiver.ts'
import { DrainMode } from './relay/drain.ts'
import { EdgePolicy } from './relay/policy.ts'
import { Reporter } from './reports/reporter.ts'
import { Spool } from './reports/spool.ts'
import type { CreateGateway, CreateRole, Role } from './role.ts'
import { DiskMonitor, type FreeBytes } from './storage/disk-monitor.ts'
import { openAndRepair } from './storage/store.ts'

export interface NodeInit {
  dir: string
  /** The files in `dir` that a backup holds. */
  files: string[]
  network: Id
  config: NodeConfig
  peerSeed: Uint8Array
  adminToken: string
  /** The signed first registry, for the node that founds the network. */
  genesis?: Uint8Array
  createRole: CreateRole
  createGateway?: CreateGateway | undefined
  /** Measures the free disk space. By default, the file system is asked. */
  freeBytes?: FreeBytes
  clock: Clock
  monotonic?: Clock
  log: Log
}

export interface RunningNode {
  peer: Peer
  role: Role
  adminUrl: string
  gatewayUrl: string | undefined
  /** The admin API's URL for commands on this machine, which use neither the certificate's name nor a proxy. */
  localUrl: string
  status(): NodeStatus
  stop(): Promise<void>
}

function logRecords(log: Log, records: StoredRecord[]): void {
  // Catching up brings hundreds of records at once, so only the last one is logged.
  const { id, payload } = records.at(-1) ?? {}
  if (payload && payload.type !== 'node')
    log.info({ id, records: records.length }, `took up ${describeRecord(payload)}`)
}

/** Wires a node together. Parts stop in the reverse of their order here, the store last. */
export async function startNode(init: NodeInit): Promise<RunningNode> {
  const { config, network, log } = init
  const closers: (() => Promise<unknown>)[] = []
  const close = async (): Promise<void> => {
    for (const closer of closers.toReversed()) {
      await closer().catch((error: unknown) =>
        log.error({ error: messageOf(error) }, 'a part did not stop cleanly'),
      )
    }
  }

  try {
    const { level, warning: storeWarning } = await openAndRepair(init.dir)
    closers.push(() => level.close())
    if (storeWarning) log.warn({ code: storeWarning.code }, storeWarning.message)

    const relays = config.profile === 'central' || config.tier < COMMUNITY_TIER
    const beacons = new BeaconReceiver(proxyTest(config.websocket_tls.proxies))
    const peer = await Peer.create({
      ...config,
      relays,
      network,
      level,
      seed: init.peerSeed,
      channels: config.channels,
      transports: await nodeTransports(config, init.dir, log, beacons.serve),
      resolve: resolveName,
      maxConnections: config.max_connections,
      isProxy: proxyTest(config.websocket_tls.proxies),
      peers: config.peers.map((address) => multiaddr(address)),
      reachableVia: config.reachable_via.map((address) => multiaddr(address)),
      circuitsFor: config.circuits_for,
      clock: init.clock,
      monotonic: init.monotonic,
      log,
    })
    const clock = peer.time.now
    // The peer stops together with the other parts, so that none of them waits on the network.
    const parts: { start(): void; stop(): Promise<void> }[] = []
    closers.push(() => Promise.all([peer, ...parts].map((part) => part.stop())))
    peer.records.subscribe((records) => logRecords(log, records))
    if (init.genesis) await peer.publish({ record: init.genesis, artifacts: [] })

    const context = { dir: init.dir, peer, level, clock, log }
    const role = await init.createRole(context)
    parts.push(role)
    const policy = new EdgePolicy(context, config, role.loadOf)
    const disk = new DiskMonitor(init.dir, level, init.freeBytes)
    const witness = new Witness(context)
    const archive = config.archive ? await Archive.open(context) : undefined
    const backups = new BackupScheduler({
      ...context,
      profile: config.profile,
      config: config.backup,
      parts: () => [
        {
          name: 'node',
          custody: { keys: config.backup.keys, operators: 1 },
          frames: () => nodeFrames(init.dir, init.files, level),
        },
        ...(role.backupParts?.(config.backup) ?? []),
      ],
    })
    parts.push(disk, witness, backups, ...(archive ? [archive] : []))

    const drain = await DrainMode.open(level)
    const gateway = await init.createGateway?.({
      ...context,
      role,
      obstacle: () => drain.problem ?? disk.problem,
    })
    if (gateway) parts.push(gateway)
    const isReporting = config.reports ?? config.tier < COMMUNITY_TIER
    const reporter: Reporter | undefined = isReporting
      ? new Reporter({ ...context, config, role, spool: await Spool.open(level), status: () => status() })
      : undefined
    if (reporter) parts.push(reporter)

    const audit = archive?.withFallback(role.audit) ?? role.audit
    const { host } = peer
    await host.serve(PROOF, (recordId) => audit.proof(recordId))
    await host.serve(HEADERS, (range) => audit.headers(range))
    await serveCheckIns(context)
    const admission = { peer, role, profile: config.profile, relays, policy, drain, disk }
    await serveBatches(admission, beacons)
    const rpcServer = await serveCalls(admission)
    const { takeReports } = role
    if (takeReports) await host.serve(REPORTS, (request, sender) => takeReports(`${sender}`, request))
    await peer.start().catch((error: Error) => {
      if (error.name !== 'UnsupportedListenAddressesError') throw error
      const cause = /^.*\bE[A-Z]{4,}\b.*$/m.exec(error.message)?.[0].trim() ?? config.listen.join(', ')
      throw new PulseError('cannot_listen', `cannot listen on ${cause}`)
    })
    for (const part of parts) part.start()

    const status = (): NodeStatus => {
      const [report, ofGateway] = [role.status(), gateway?.status()]
      const problems = [
        ...report.problems,
        ...(ofGateway?.problems ?? []),
        ...[disk, drain, witness, archive, backups, policy].flatMap((part) => part?.problem ?? []),
      ]
      return statusOf(
        peer,
        {
          queue_depth: report.queue_depth + (ofGateway?.queue_depth ?? 0),
          archived_epochs: archive?.epochs,
          open_calls: rpcServer.open,
          tier: config.tier,
          clock_skew_ms: reporter?.skew,
          reports_waiting: reporter?.waiting,
          edge_rules: policy.firings,
          problems,
        },
        [
          ...(role.warnings?.() ?? []),
          ...(reporter?.warnings ?? []),
          ...(storeWarning ? [storeWarning] : []),
        ],
        clock(),
      )
    }
    const health = healthLog(status, log)
    closers.push(() => health.stop())
    health.wake()

    const tokens = await Tokens.open(init.dir, init.adminToken)
    const sessions = new ConsoleSessions(tokens, clock)
    const admin = createAdminServer({
      tokens,
      sessions,
      proxies: config.admin_tls.proxies,
      record: async (action) => role.recordAdmin?.(action),
      clock,
      log,
    })
    serve(admin, GET_STATUS, async () => status())
    tokenRoutes(admin, tokens, clock)
    sessionRoutes(admin, sessions, { profile: config.profile, peer })
    consoleRoutes(admin)
    federationRoutes(admin, peer, config.profile)
    registryRoutes(admin, peer.records)
    backups.routes(admin)
    drain.routes(admin, role, gateway)
    monitoringRoutes(admin, status, role, config.profile)
    role.adminRoutes?.(admin)
    if (gateway) gateway.adminRoutes(admin)
    else absentGatewayRoutes(admin)
    const listenOn = async (hostPort: string, tls: TlsConfig): Promise<string> => {
      const listener = await listen(admin, hostPort, { setting: 'admin_tls', tls, dir: init.dir, log })
      closers.push(listener.close)
      return listener.url
    }
    const { admin_listen, admin_tls } = config
    const adminUrl = await listenOn(admin_listen, admin_tls)
    const isGuarded = admin_tls.certificate || admin_tls.proxies.length > 0
    const localUrl = isGuarded ? await listenOn('127.0.0.1:0', { proxies: [] }) : adminUrl

    let stopped: Promise<void> | undefined
    const stop = (): Promise<void> => {
      stopped ??= close()
      return stopped
    }
    return { peer, role, adminUrl, gatewayUrl: gateway?.url, localUrl, status, stop }
  } catch (error) {
    await close()
    throw error
  }
}
