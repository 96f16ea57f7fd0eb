import { type Listener, listen } from '../daemon/http/listener.ts'
import { serveOpenApi } from '../daemon/http/openapi.ts'
import { createHttpServer } from '../daemon/http/server.ts'
import type { CreateRole } from '../daemon/role.ts'
import { cohortSyncCapability } from './actions/cohorts/capability.ts'
import { dispatchCapability } from './actions/dispatch/capability.ts'
import { exportsCapability } from './analytics/exports/capability.ts'
import { insightsCapability } from './analytics/insights/capability.ts'
import { llmCapability } from './analytics/llm/capability.ts'
import { reportingCapability } from './analytics/reporting/capability.ts'
import { shadowCapability } from './analytics/shadow/capability.ts'
import { auditCapability } from './audit/capability.ts'
import { appendRecords, metaEntry } from './audit/log.ts'
import { auditSource } from './audit/proofs.ts'
import { type Capability, type CentralInit, openCore } from './core.ts'
import { decisionsCapability } from './decisions/capability.ts'
import { experimentsCapability } from './decisions/experiments/capability.ts'
import { modelsCapability } from './decisions/models/capability.ts'
import { eventsCapability } from './events/capability.ts'
import { monitoringCapability } from './monitoring/capability.ts'
import { fleetCapability } from './monitoring/fleet/capability.ts'
import { ReportCollector } from './monitoring/fleet/report-collector.ts'
import { peopleCapability } from './people/capability.ts'
import { appCapability } from './people/devices/calls/capability.ts'
import { centralParts } from './storage/backup.ts'
import { storageCapability } from './storage/capability.ts'
import { restoreJournalRoots } from './storage/recovery.ts'

/** The central profile: ingest, identity mapping, decisions, the audit log, and all that builds on them. */
export function centralRole(init: CentralInit): CreateRole {
  return async (context) => {
    const core = await openCore(init, context)
    const { dir, config, database, storage, stores, state, journal, writer, peer, clock, log } = core
    const app = appCapability(core)
    const collector = new ReportCollector(core)
    const monitoring = monitoringCapability(core, collector)
    const capabilities: Capability[] = [
      auditCapability(core),
      storageCapability(core),
      eventsCapability(core),
      decisionsCapability(core),
      peopleCapability(core),
      dispatchCapability(core),
      cohortSyncCapability(core),
      app,
      experimentsCapability(core),
      modelsCapability(core),
      insightsCapability(core),
      llmCapability(core),
      shadowCapability(core),
      reportingCapability(core),
      exportsCapability(core),
      fleetCapability(core, collector),
      monitoring,
    ]

    const server = createHttpServer(log, config.public_tls.proxies)
    serveOpenApi(server, { title: 'Pulse public API', url: config.public_url })
    for (const each of capabilities) each.publicRoutes?.(server)
    let listener: Listener | undefined
    const stop = async (): Promise<void> => {
      await Promise.all([core.questions.stop(), ...capabilities.map((each) => each.stop?.())])
      await Promise.all([listener?.close(), state.idle()])
      await storage.close()
    }
    try {
      await state.open({ created_at: clock(), journal: journal.id })
      await stores.open()
      await database.transaction((tx) => core.lostRecords.find(tx))
      await state.runExclusive(() => restoreJournalRoots(journal, peer))
      const tls = { setting: 'central.public_tls', tls: config.public_tls, dir, log }
      listener = await listen(server, config.public_listen, tls)
    } catch (error) {
      await stop()
      throw error
    }
    core.publicUrl = config.public_url ?? listener.url

    return {
      ...app.fromPeers,
      publicUrl: core.publicUrl,
      loadOf: () => ({ own: 0, total: 0, fill: writer.fill }),
      audit: auditSource(database),
      status: () => ({
        queue_depth: writer.depth,
        problems: capabilities
          .flatMap((each) => each.problems?.() ?? [])
          .flatMap((problem) => problem ?? [])
          // Several parts notice when the database fails, and it is reported only once.
          .filter(
            ({ code }, at, all) =>
              code !== 'database_unreachable' || all.findIndex((each) => each.code === code) === at,
          ),
      }),
      warnings: () => capabilities.flatMap((each) => each.warnings?.() ?? []),
      metrics: monitoring.metrics,
      takeReports: collector.take,
      backupParts: (backup) => centralParts(core, backup),
      // An audit log that cannot be written must not lock the operator out. The node's own log still has the
      // action.
      async recordAdmin(action) {
        if (core.blocker()) return
        await database.transaction((tx) => appendRecords(tx, [metaEntry('admin_action', clock(), action)]))
      },
      adminRoutes(admin) {
        for (const each of capabilities) each.adminRoutes?.(admin)
      },
      start() {
        for (const each of capabilities) each.start?.()
      },
      stop,
    }
  }
}
