import type { SigningKey } from '../../protocols/crypto/keys.ts'
import { messageOf, PulseError } from '../../protocols/errors.ts'
import { PUBLIC_SOURCE } from '../../protocols/telemetry/gateway.ts'
import { listen } from '../http/listener.ts'
import { createHttpServer } from '../http/server.ts'
import type { CreateGateway, Problem } from '../role.ts'
import { Admission } from './admission.ts'
import type { GatewayConfig } from './config.ts'
import { CurrentBundle } from './contract.ts'
import { GatewayForwarder } from './forwarder.ts'
import { Intake } from './messages/intake.ts'
import { GatewayQueue } from './queue.ts'
import { NameFilter } from './refusals.ts'
import { gatewayRoutes, type RoutesInit } from './routes.ts'
import { WriteKeys } from './write-keys.ts'

/** A gateway: it takes plain HTTP under write keys, and sends what the contract keeps as the service `key`. */
export function gatewayWith(config: GatewayConfig, key: SigningKey): CreateGateway {
  return async (context) => {
    const { dir, peer, role, obstacle, clock, log } = context
    const { channel } = config
    const [queue, writeKeys] = [await GatewayQueue.open(context), await WriteKeys.open(dir, clock)]
    const bundle = new CurrentBundle(peer, channel, clock)
    const forwarder = new GatewayForwarder({ peer, role, key, channel, queue, bundle, clock, log })
    await forwarder.resume()
    const admission = new Admission(config, queue, obstacle)
    const names = new NameFilter(clock)
    const ownSource = (): string | undefined =>
      peer.ledger.registry?.services.find((service) => service.key === key.publicKey)?.source

    const accept: RoutesInit['accept'] = async (sender, fill) => {
      const source = sender.isPublic ? PUBLIC_SOURCE : ownSource()
      const intake = new Intake(await bundle.get(), { ...sender, source }, clock(), names)
      fill(intake)
      const { request, answer } = intake.finish()
      if (request.items.length + request.refusals.length === 0) return answer
      await queue.add(request).catch((error: unknown) => {
        log.error({ error: messageOf(error) }, "cannot write to the gateway's queue")
        throw new PulseError(
          'disk_failing',
          'the gateway cannot write to its disk; try again later',
          'unknown',
        )
      })
      forwarder.wake()
      return answer
    }
    const server = createHttpServer(log, config.tls.proxies)
    gatewayRoutes(server, { dir, config, writeKeys, admission, accept, clock, log })
    const listener = await listen(server, config.listen, {
      setting: 'gateway.tls',
      tls: config.tls,
      dir,
      log,
    })

    const unlisted: Problem = {
      code: 'gateway_stalled',
      message: `the registry does not list the gateway's key ${key.publicKey} as a service key, so its requests wait`,
    }
    return {
      url: config.url ?? listener.url,
      status: () => ({
        queue_depth: queue.depth,
        problems: [
          peer.ledger.registry && !ownSource() ? unlisted : forwarder.problem,
          admission.problem,
          queue.problem,
        ].flatMap((problem) => problem ?? []),
      }),
      queueWritten: () => queue.idle(),
      adminRoutes: (admin) => writeKeys.routes(admin),
      start: () => forwarder.start(),
      async stop() {
        await Promise.all([listener.close(), forwarder.stop()])
        await queue.idle()
      },
    }
  }
}
