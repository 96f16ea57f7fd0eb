import type { Connection } from '../../client/core/sending/transport.ts'
import type { Peer } from '../../dht/peer.ts'
import { seal } from '../../protocols/crypto/sealing.ts'
import { PulseError, remoteCode } from '../../protocols/errors.ts'
import { untilAborted } from '../../protocols/runtime/deadline.ts'
import { requireRegistry } from '../../protocols/trust/ledger.ts'
import type { Role } from '../role.ts'

/**
 * Makes the SDK's connection out of the node itself. Central takes the sealed batches at once, and an edge relays
 * them as it does any other sender's, with its failover and its record of outages.
 */
export function connectionThrough(
  role: Role,
  peer: Peer,
  channel: string,
): Pick<Connection, 'registry' | 'deliver'> {
  const registry = requireRegistry(peer.ledger)
  const sealed_for = registry.central.sealing_key
  const self = peer.host.libp2p.peerId.toString()
  let lastSealed: Promise<unknown> = Promise.resolve()
  return {
    registry,
    async deliver({ sign, contract_id, lane, sequence }, signal) {
      // Sealing is asynchronous, so each batch waits for the previous one to keep their order.
      const sealing = Promise.all([seal(sealed_for, sign(false)), lastSealed])
      lastSealed = sealing
      const [{ sealed, openReply }] = await sealing
      signal.throwIfAborted()
      const batch = { channel, contract_id, lane, sequence, sealed_for, sealed }
      const response = role.receive(self, batch, () => {}, contract_id ? 'normal' : 'high', self)
      const { reply, reason, outcome } = await untilAborted(response, signal)
      if (reply) return { message: openReply(reply) }
      throw new PulseError(remoteCode(reason ?? outcome), `a batch was not accepted: ${reason}`, 'unknown')
    },
  }
}
