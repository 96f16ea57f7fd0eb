import type { Bundle } from '../contracts/bundle.ts'
import { loadBundle } from '../contracts/compile.ts'
import type { Visitor } from '../dht/visitor.ts'
import type { Id } from '../protocols/canonical.ts'
import { PulseError } from '../protocols/errors.ts'
import { type Link, openLink, TELEMETRY } from '../protocols/exchanges/delivery.ts'
import { hello } from '../protocols/exchanges/negotiation.ts'
import type { Registry } from '../protocols/records/registry.ts'
import type { Clock } from '../protocols/time.ts'

/** A way to central, and what was verified before taking it. */
export interface Route {
  network: Id
  channel: string
  registry: Registry
  link: Link
  /** The negotiated contract, or why there is none. Without one, only revocations may be sent. */
  contract: Bundle | PulseError
}

/** Finds a route afresh. `attempt` counts up, and so moves on to the next peer. */
export type FindRoute = (attempt: number) => Promise<Route>

/** Routes through a visitor's peers. Registry, pointer and bundle are verified here, not taken on trust. */
export function routeThrough(visitor: Visitor, channel: string, clock: Clock): FindRoute {
  let bundle: Bundle | undefined
  return async (attempt) => {
    const registry = await visitor.refresh()
    const { ledger, peers, host } = visitor
    const { accepted, status, inForce } = ledger.channel(channel, clock())
    const offer = hello([channel], () => accepted)
    const peer = peers[attempt % peers.length] as (typeof peers)[number]
    const link = await host.withStream(peer, TELEMETRY, (stream) => openLink(stream, offer))
    const route = { network: ledger.network, channel, registry, link }

    const version = link.ack.selected?.version
    if (!version) {
      const contract =
        status === 'halted'
          ? new PulseError('halted', `${channel} is halted: ${inForce?.payload.reason}`, 'unknown')
          : new PulseError('no_contract', `no contract of ${channel} is in common with ${peer}`, 'unknown')
      return { ...route, contract }
    }
    try {
      if (bundle?.id !== version) bundle = loadBundle(version, await visitor.bundle(version))
      return { ...route, contract: bundle }
    } catch (error) {
      link.close()
      throw error
    }
  }
}
