import { untilAborted } from '../../dht/deadline.ts'
import { seal } from '../../protocols/crypto/sealing.ts'
import { PulseError } from '../../protocols/errors.ts'
import { CALLS, openLine } from '../../protocols/exchanges/calls.ts'
import { openLink, TELEMETRY } from '../../protocols/exchanges/delivery.ts'
import { hello } from '../../protocols/exchanges/negotiation.ts'
import { type Connection, SlowDown } from '../core/transport.ts'
import { sealBatch } from '../sealed.ts'
import type { Contact } from './contact.ts'
import type { Trust } from './trust.ts'

/** Nobody signs a relay's request to slow down, so it is heeded only so many times in a row. */
const MAX_SLOW_DOWNS = 2

/** Why no contract is in force, by the client's own records. */
function absenceOf({ channel: { status, inForce } }: Trust, channel: string): PulseError {
  return status === 'halted'
    ? new PulseError('halted', `${channel} is halted: ${inForce?.payload.reason}`, 'unknown')
    : new PulseError('no_contract', `${channel} has no contract in force`, 'unknown')
}

export interface Opened extends Connection {
  /** Whether the node turned down the contract that is in force. */
  isAtOdds: boolean
}

/** Opens the streams for batches and calls through a node. `close` ends them, and leaves the contact be. */
export async function openConnection(contact: Contact, trust: Trust, channel: string): Promise<Opened> {
  const { registry, network } = trust.ledger
  if (!registry) throw new PulseError('incomplete', `no node has the first registry of ${network}`, 'unknown')
  // Only the newest is offered: a node that could choose an older one could undo what the newer one strips.
  const [version] = trust.channel.accepted
  const offer = hello([channel], () => (version ? [version] : []))
  const [link, line] = await Promise.all([
    contact.withStream(TELEMETRY, (stream) => openLink(stream, offer)),
    contact.withStream(CALLS, openLine),
  ])
  const isAtOdds = version !== undefined && !link.ack.selected
  const absence = isAtOdds
    ? new PulseError('no_contract', `no contract of ${channel} is in common with any node`, 'unknown')
    : absenceOf(trust, channel)
  const sealingKey = registry.central.sealing_key
  let slowDowns = 0

  return {
    registry,
    isAtOdds,
    contract: version && !isAtOdds ? await trust.bundle(version, contact.ask) : absence,
    async deliver(batch, signal, onQueued) {
      const send = await sealBatch({ link, channel, sealingKey }, batch)
      signal.throwIfAborted()
      contact.touch()
      try {
        const incoming = await untilAborted(send(onQueued), signal)
        if (batch.contract_id !== null) slowDowns = 0
        return incoming
      } catch (error) {
        if (!(error instanceof SlowDown) || ++slowDowns <= MAX_SLOW_DOWNS) throw error
        throw new PulseError(error.code, error.message, 'unknown')
      }
    },
    async call(request, signal) {
      const { sealed, openReply } = await seal(sealingKey, request.sign(false))
      contact.touch()
      return { message: openReply(await line.call({ sealed_for: sealingKey, sealed }, signal)) }
    },
    close(reason) {
      for (const stream of [link, line]) stream.close(reason as Error | undefined)
    },
  }
}
