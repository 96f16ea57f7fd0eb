import type { PeerId } from '@libp2p/interface'
import { MemoryLevel } from 'memory-level'
import { PulseService, type ServiceOptions } from '../../client/core/service.ts'
import type { OpenTransport } from '../../client/core/transport.ts'
import { openConnection, type Reached } from '../../client/federation/connection.ts'
import { Trust } from '../../client/federation/trust.ts'
import { storeOver } from '../../client/stores/over-level.ts'
import type { Visitor } from '../../dht/visitor.ts'

/** Keeps to the peers that the user named, in their order, and goes by the records that the visitor verified. */
function through(visitor: Visitor): OpenTransport {
  return (context) => {
    const trust = new Trust(context, visitor.ledger)
    let turn = 0
    return {
      async connect() {
        await visitor.refresh()
        const { host, peers } = visitor
        const at = turn++
        const peer = peers[at % peers.length] as PeerId
        const node: Reached = {
          ask: host.asker(peer),
          withStream: (name, use) => host.withStream(peer, name, async (stream) => use(stream)),
        }
        const opened = await openConnection(node, trust, context.channel)
        if (!opened.isAtOdds) turn = at
        return {
          ...opened,
          close(failure) {
            if (failure) turn = at + 1
            opened.close(failure)
          },
        }
      },
      async stop() {},
    }
  }
}

/** The SDK's service client as a command uses it: for streams, which report their own failures, and with no disk. */
export function serviceThrough(visitor: Visitor, options: Omit<ServiceOptions, 'network'>): PulseService {
  const level = new MemoryLevel()
  const { network } = visitor.ledger
  const service = new PulseService(
    { ...options, network },
    () => storeOver(async () => level),
    through(visitor),
  )
  service.on('error', () => {})
  return service
}
