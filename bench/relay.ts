import assert from 'node:assert/strict'
import { multiaddr } from '@multiformats/multiaddr'
import type { DevNode } from '../cli/dev/supervisor.ts'
import { LightClient } from '../dht/light-client.ts'
import { transports } from '../dht/transports/node.ts'
import { fromUtf8 } from '../protocols/bytes.ts'
import { seal } from '../protocols/crypto/sealing.ts'
import { openBatchStream, TELEMETRY } from '../protocols/exchanges/delivery.ts'
import { hello } from '../protocols/exchanges/negotiation.ts'
import { MAIN_CHANNEL } from '../protocols/records/registry.ts'
import { signMessage, verifyMessage } from '../protocols/telemetry/message.ts'
import { SECOND } from '../protocols/time.ts'
import type { Row } from './measure.ts'
import { checkReceipts, type Unsigned } from './posting.ts'
import { Shop } from './shop.ts'
import { timed, times } from './timing.ts'

const ROUND = 12_800

export function visitorOf({ federation: { network } }: Shop, node: DevNode): Promise<LightClient> {
  const peers = [multiaddr(node.multiaddr)]
  return LightClient.start({ network, peers, transports: transports(), clock: Date.now })
}

/** Opens a stream for sealed batches to a node. */
export async function sealedLinkTo(shop: Shop, node: DevNode) {
  const lightClient = await visitorOf(shop, node)
  const { sealing_key, action_key } = (await lightClient.refresh()).central
  const offer = hello([MAIN_CHANNEL], () => [shop.contract])
  const link = await lightClient.host.withStream(lightClient.peers[0] ?? assert.fail(), TELEMETRY, (stream) =>
    openBatchStream(stream, offer),
  )
  const head = { channel: MAIN_CHANNEL, contract_id: shop.contract, sealed_for: sealing_key }
  let sequence = 0

  const sealAll = (batches: Unsigned[]) =>
    Promise.all(batches.map(({ key, body }) => seal(sealing_key, signMessage('batch', key, body))))

  /**
   * Items a second until central's last receipt, with `window` batches of each sender in flight. Sealing before
   * and opening after are outside the timing.
   */
  async function send(batches: Unsigned[][], window = 1): Promise<number> {
    const senders = await Promise.all(batches.map(sealAll))
    const replies: (() => Uint8Array)[] = []
    const sending = async (own: (typeof senders)[number], sender: number): Promise<void> => {
      const lane = String(sender).padStart(32, '0')
      const unsent = own.values()
      const inTurn = async (): Promise<void> => {
        for (const { sealed, openReply } of unsent) {
          const { reply, reason } = await link.deliver({ ...head, lane, sequence: ++sequence, sealed })
          replies.push(() => openReply(reply ?? assert.fail(`${reason}`)))
        }
      }
      await Promise.all(times(window, inTurn))
    }
    const ms = await timed(() => Promise.all(senders.map(sending)))
    const receipts = replies.map((open) => verifyMessage('receipt', (key) => key === action_key, open()).body)
    const count = batches.flat().reduce((sum, { items }) => sum + items, 0)
    checkReceipts(receipts.map(fromUtf8), count)
    return (SECOND * count) / ms
  }
  return { send, stop: () => lightClient.stop() }
}

export const relay: Row = {
  name: 'relay',
  unit: 'events/s',
  baseline: 'the same sealed batches, straight to central over libp2p',
  atLeast: 0.8,
  aim: 0.95,
  async setup() {
    // Both sides feed one central, so it has twice the usual customers.
    const shop = await Shop.open({ edges: 1, people: 20_000 })
    const [relayed, straight] = [await sealedLinkTo(shop, shop.edge), await sealedLinkTo(shop, shop.central)]
    return {
      pulse: () => relayed.send(shop.batches(shop.events(ROUND))),
      baseline: () => straight.send(shop.batches(shop.events(ROUND))),
      async close() {
        for (const link of [relayed, straight]) await link.stop()
        await shop.checkAndStop()
      },
    }
  },
}
