import { messageOf } from '../protocols/errors.ts'
import { HEADERS, PROOF } from '../protocols/exchanges/audit.ts'
import { type BatchResponse, type SealedBatch, unsignedResponse } from '../protocols/exchanges/delivery.ts'
import type { Ask } from '../protocols/exchanges/wire.ts'
import { Forwarder } from './relay/forwarder.ts'
import { lossesIn, recordLosses } from './relay/losses.ts'
import { OutageLog } from './relay/outage-log.ts'
import { RelayQueue } from './relay/queue.ts'
import { RpcProxy } from './relay/rpc-proxy.ts'
import { RunningTime } from './relay/running-time.ts'
import type { CreateRole } from './role.ts'

/** The edge profile: it queues sealed batches for central, and passes auditors' questions on. */
export function edgeRole({ queueBytes }: { queueBytes: number }): CreateRole {
  return async ({ dir, peer, level, clock, log }) => {
    const onLoss = async (keys: string[]): Promise<void> => {
      await recordLosses(dir, keys, clock())
      log.error({ batches: keys.length }, 'the queue has lost batches')
    }
    const queue = await RelayQueue.open(level, queueBytes, { dir, onLoss })
    const running = await RunningTime.open(level)
    const forwarder = new Forwarder(peer, queue, running, clock, log, await OutageLog.open(level))
    /**
     * The queue's size when it last refused a batch: because it was `full`, or because it was `crowded` and
     * the sender was over its share.
     */
    const refusedAt = { full: 0, crowded: 0 }
    // A queue that accepts one batch and refuses the next is still full, so the state ends only after it has
    // drained by a tenth.
    const is = (state: keyof typeof refusedAt): boolean => {
      if (queue.bytes <= 0.9 * refusedAt[state]) refusedAt[state] = 0
      return refusedAt[state] > queueBytes / 2
    }

    const refusal = ({ channel, contract_id }: SealedBatch): string | undefined => {
      if (!peer.channels.includes(channel)) return 'channel_not_relayed'
      if (contract_id === null || peer.accepted(channel).includes(contract_id)) return undefined
      return peer.ledger.channel(channel, clock()).status === 'halted' ? 'halted' : 'contract_not_accepted'
    }
    const askCentral: Ask = async (exchange, request) =>
      peer.host.requester(await peer.reachCentral())(exchange, request)

    return {
      async receive(sender, batch, onQueued, priority, addressGroup) {
        const reason = refusal(batch)
        if (reason) return unsignedResponse('later', reason)
        const response = Promise.withResolvers<BatchResponse>()
        try {
          const stored = { parcel: batch, priority, queued_at: clock(), running_time: running.now() }
          const added = await queue.add({ peer: sender, addressGroup }, stored, response.resolve)
          if (typeof added === 'string') {
            refusedAt[added] = queue.bytes
            return unsignedResponse('later', 'queue_full')
          }
          onQueued()
          forwarder.wake(added.partition)
        } catch (error) {
          log.error({ error: messageOf(error) }, 'cannot write to the queue')
          return unsignedResponse('later', 'queue_full')
        }
        return response.promise
      },
      call: new RpcProxy(peer.host, peer.replicas).call,
      loadOf: (sender) => ({
        own: queue.bytesOf(sender),
        total: queue.bytes,
        fill: queue.bytes / queueBytes,
      }),
      queueWritten: () => queue.idle(),
      audit: {
        proof: (recordId) => askCentral(PROOF, recordId),
        headers: (range) => askCentral(HEADERS, range),
      },
      status: () => ({
        queue_depth: queue.depth,
        problems: [
          ...[lossesIn(dir) ?? []].flat(),
          ...(forwarder.isCutOff
            ? [{ code: 'central_unreachable' as const, message: 'batches are waiting for central' }]
            : []),
          ...(is('full')
            ? [
                {
                  code: 'queue_full' as const,
                  message: 'the relay queue is full, and senders are told to try later',
                },
              ]
            : []),
        ],
      }),
      // A gap in one sender's stream stalls only that partition, so it is a warning and does not take the
      // edge out of service.
      warnings() {
        const { stalls } = forwarder
        const reasons = [...new Set(stalls)].map((reason) =>
          reason === 'resend' ? 'an earlier batch is missing' : reason,
        )
        const message = `central has deferred ${stalls.length} of the senders' streams for over a minute: ${reasons.join(', ')}`
        const crowded = 'the relay queue is nearly full, and its heaviest senders are told to try later'
        return [
          ...(stalls.length > 0 ? [{ code: 'lane_stalled' as const, message }] : []),
          ...(is('crowded') ? [{ code: 'queue_crowded' as const, message: crowded }] : []),
        ]
      },
      start() {
        peer.records.subscribe(() => forwarder.wake())
        peer.host.libp2p.addEventListener('peer:connect', () => forwarder.isCutOff && forwarder.wake())
        forwarder.wake()
      },
      async stop() {
        await forwarder.stop()
        await queue.close()
      },
    }
  }
}
