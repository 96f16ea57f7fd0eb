import { type SealingKey, seal } from '../protocols/crypto/sealing.ts'
import { PulseError } from '../protocols/errors.ts'
import type { Link } from '../protocols/exchanges/delivery.ts'
import { type Incoming, type OutgoingBatch, SlowDown } from './core/transport.ts'

/** What a relay says when it will take the batch in a while. */
export const SLOW_DOWN = ['capped', 'queue_full']

interface SealedWay {
  link: Link
  channel: string
  sealingKey: SealingKey
}

/** Seals a batch for central, and gives the step that hands it to a relay and opens the reply. */
export async function sealBatch(
  { link, channel, sealingKey }: SealedWay,
  { contract_id, lane, sequence, sign }: OutgoingBatch,
): Promise<(onQueued?: () => void) => Promise<Incoming>> {
  const { sealed, openReply } = await seal(sealingKey, sign(false))
  const parcel = { channel, contract_id, lane, sequence, sealed_for: sealingKey, sealed }
  return async (onQueued) => {
    const { reply, reason, outcome } = await link.deliver(parcel, onQueued)
    if (reply) return { message: openReply(reply) }
    if (reason && SLOW_DOWN.includes(reason)) throw new SlowDown(reason)
    throw new PulseError(reason ?? outcome, `the peer did not take it: ${reason}`, 'unknown')
  }
}
