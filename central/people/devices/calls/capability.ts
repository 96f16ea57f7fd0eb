import { limitFailures } from '../../../../daemon/http/failure-limiter.ts'
import { proxyTest } from '../../../../daemon/http/listener.ts'
import type { Role } from '../../../../daemon/role.ts'
import { messageOf } from '../../../../protocols/errors.ts'
import { Job } from '../../../../protocols/runtime/job.ts'
import { MINUTE, SECOND } from '../../../../protocols/time.ts'
import type { Capability, Core } from '../../../core.ts'
import { ingestRoutes } from '../../../events/ingest/routes.ts'
import { dropOldRows } from '../endings.ts'
import { deviceRoutes } from '../routes.ts'
import { CallReceiver } from './call-receiver.ts'
import type { CallHandlers } from './caller.ts'
import { deviceCalls } from './device-calls.ts'
import { DeviceOutbox } from './device-outbox.ts'
import { federationRoutes } from './federation.ts'
import { onDeviceCalls } from './on-device-calls.ts'
import { PendingHandler } from './pending-handler.ts'
import { personCalls } from './person-calls.ts'
import { rateLimitKeyOf } from './rate-limit-keys.ts'
import { referralCalls } from './referral-calls.ts'
import { allowOrigins, callRoutes } from './routes.ts'

/** Between two spans of the outbox, so that searching a large one takes little of the database's time. */
const EXPIRY_PAUSE = SECOND / 10

/** Serves the public API that apps and backends use, over HTTP and through relays. */
export function appCapability(core: Core): Capability & { fromPeers: Pick<Role, 'receive' | 'call'> } {
  const { database, config, directory, limits, ingest, peer, clock, log } = core
  const outbox = new DeviceOutbox(core)
  const pending = new PendingHandler(core, outbox)
  const handlers: CallHandlers = {
    ...deviceCalls(core, directory),
    ...personCalls(core, outbox, pending),
    ...referralCalls(core),
    ...onDeviceCalls(core),
  }
  const calls = new CallReceiver({ core, directory, limits, handlers })

  let expiredUpTo: string | undefined
  const expiryJob = new Job(
    async () => {
      if (!core.mayAct() || !peer.mayDelete()) return SECOND
      if (!expiredUpTo) await database.transaction((tx) => dropOldRows(tx, clock()))
      expiredUpTo = await database.transaction((tx) => outbox.expire(tx, expiredUpTo ?? ''))
      return expiredUpTo ? EXPIRY_PAUSE : MINUTE
    },
    (error) => log.warn({ error: messageOf(error) }, "cannot expire the app's actions"),
    MINUTE,
  )
  // Requests that arrive right after a start wait for the first peer's answer, so that no revocation is dated
  // by a wrong clock.
  const started = async (): Promise<void> => peer.vouched?.started
  return {
    publicRoutes(server) {
      allowOrigins(server, config.devices.allowed_origins)
      // This is registered after CORS, so that a web page can read the refusal.
      limitFailures(server, proxyTest(config.public_tls.proxies), (request) =>
        rateLimitKeyOf(request, directory),
      )
      server.addHook('onRequest', started)
      ingestRoutes(server, ingest.receiver)
      callRoutes(server, calls)
      federationRoutes(server, peer)
    },
    adminRoutes(admin) {
      admin.addHook('onRequest', async ({ method }) => (method === 'POST' ? started() : undefined))
      deviceRoutes(admin, { ...core, identities: core.identity.devices })
    },
    fromPeers: {
      receive: (sender, batch) => started().then(() => ingest.receiver.acceptSealed(sender, batch)),
      call: (...call) => started().then(() => calls.answerSealed(...call)),
    },
    start() {
      pending.longPolls.start()
      expiryJob.wake()
    },
    stop: () => Promise.all([pending.longPolls.stop(), expiryJob.stop()]),
  }
}
