import * as z from 'zod'
import { KIB, MIB } from '../bytes.ts'
import { Id } from '../canonical.ts'
import { SealingKey } from '../crypto/sealing.ts'
import { PulseError } from '../errors.ts'
import { Bytes, parse } from '../parse.ts'
import { ChannelName, Position } from '../records/registry.ts'
import { MAX_BATCH_BYTES } from '../telemetry/batch.ts'
import {
  type AcceptedVersions,
  acknowledge,
  answersHello,
  ContractAck,
  ContractHello,
} from './negotiation.ts'
import { type ByteStream, nextFrame, readFrames, replier, sendFrame, withFrames } from './wire.ts'

// The batch stream starts with ContractHello and ContractAck. It then carries sealed batches one way and
// their responses the other.

export const TELEMETRY = 'telemetry'

/** How many batches a sender may have on one stream with no response at all. */
export const MAX_UNANSWERED = 64
/** The limit on buffered responses. It holds `MAX_UNANSWERED` of the largest receipts. */
export const MAX_UNSENT_RESPONSES = 16 * MIB
export const MAX_FRAME_BYTES = MAX_BATCH_BYTES + 4 * KIB

export const MAX_OUTAGES = 16

const Ago = z.int().min(0)

/** How long a relay kept a sender waiting. Times are in milliseconds before sending, so the clocks need not agree. */
export const RelayDelay = z.strictObject({
  queued: Ago,
  /** The part of `queued` for which the relay was running. Setting the relay's clock cannot lengthen it. */
  running: Ago,
  /** The start and the end of each recent outage in which the relay could not reach central. */
  cut_off: z.array(z.tuple([Ago, Ago])).max(MAX_OUTAGES),
})
export type RelayDelay = z.infer<typeof RelayDelay>

/** A sealed batch, with the metadata that a relay can see. */
export const SealedBatch = z.strictObject({
  channel: ChannelName,
  /** Null for a batch of revocations, which needs no contract and passes a halt. */
  contract_id: z.nullable(Id),
  /** The random id of the sender's stream. A relay keeps one batch for each sequence of a stream. */
  lane: z.string().regex(/^[0-9a-f]{32}$/),
  sequence: Position,
  sealed_for: SealingKey,
  sealed: Bytes,
  /** Set by a relay if the batch, or its sender, had a significant wait. */
  delay: RelayDelay.optional(),
  /** Set by a relay whose disk lost this stream's batches from that sequence up to this one. */
  lost_from: z.optional(Position),
})
export type SealedBatch = z.infer<typeof SealedBatch>

/**
 * The response to a sealed batch. `queued`: it is on the relay's disk, and another response will follow.
 * `final`: central has processed or refused it. `resend`: central lacks an earlier batch. `later`: it was not
 * accepted now. The outcome is meant for the relay. Only the sealed `reply` proves anything to the sender.
 */
export const BatchResponse = z.strictObject({
  outcome: z.enum(['queued', 'final', 'resend', 'later']),
  reply: z.nullable(Bytes),
  reason: z.string().max(64).nullable(),
})
export type BatchResponse = z.infer<typeof BatchResponse>

export function unsignedResponse(
  outcome: BatchResponse['outcome'],
  reason: string | null = null,
): BatchResponse {
  return { outcome, reply: null, reason }
}

// The keys `parcel` and `answer` are part of the wire format.
const BatchFrame = z.strictObject({ id: Position, parcel: SealedBatch })
const ResponseFrame = z.strictObject({ id: Position, answer: BatchResponse })

export interface BatchStream {
  ack: ContractAck
  /** Sends a batch. Resolves with its last response, and rejects if the stream breaks first. */
  deliver(batch: SealedBatch, onQueued?: () => void): Promise<BatchResponse>
  close(reason?: Error): void
}

/** Opens the sending end of a batch stream. */
export async function openBatchStream(stream: ByteStream, offer: ContractHello): Promise<BatchStream> {
  const frames = readFrames(stream, MAX_FRAME_BYTES)
  const waiting = new Map<number, PromiseWithResolvers<BatchResponse> & { onQueued?: () => void }>()
  let lastId = 0
  let closed: Error | undefined

  const close = (
    reason: Error = new PulseError('stream_closed', 'the peer closed the stream', 'unknown'),
  ) => {
    closed ??= reason
    stream.abort(reason)
    for (const { reject } of waiting.values()) reject(reason)
    waiting.clear()
  }
  const negotiate = async (): Promise<ContractAck> => {
    await sendFrame(stream, offer)
    const ack = await nextFrame(frames, ContractAck, 'the ContractAck')
    if (!answersHello(ack, offer))
      throw new PulseError('malformed', 'the peer chose a contract that was not offered')
    return ack
  }
  const listen = async (): Promise<void> => {
    for await (const frame of frames) {
      const { id, answer: response } = parse(ResponseFrame, frame, 'a response')
      if (response.outcome === 'queued') {
        waiting.get(id)?.onQueued?.()
      } else {
        waiting.get(id)?.resolve(response)
        waiting.delete(id)
      }
    }
  }

  const ack = await negotiate().catch((error: Error) => {
    close(error)
    throw error
  })
  listen().then(() => close(), close)
  return {
    ack,
    close,
    deliver(batch, onQueued) {
      if (closed) return Promise.reject(closed)
      const id = ++lastId
      const response = Promise.withResolvers<BatchResponse>()
      waiting.set(id, { ...response, onQueued })
      sendFrame(stream, { id, parcel: batch }).catch(close)
      return response.promise
    },
  }
}

/** Handles a batch, and resolves with its last response. It is called in the order of the stream. */
export type BatchHandler = (batch: SealedBatch, onQueued: () => void) => Promise<BatchResponse>

/** Serves the receiving end of a batch stream. */
export function serveBatchStream(
  stream: ByteStream,
  accepted: AcceptedVersions,
  receive: BatchHandler,
): Promise<void> {
  return withFrames(stream, MAX_FRAME_BYTES, async (frames) => {
    await sendFrame(
      stream,
      acknowledge(await nextFrame(frames, ContractHello, 'the ContractHello'), accepted),
    )

    const unanswered = new Set<number>()
    const send = replier(stream)
    const abort = (error: Error): void => stream.abort(error)
    for await (const frame of frames) {
      const { id, parcel: batch } = parse(BatchFrame, frame, 'a sealed batch')
      if (unanswered.has(id) || unanswered.size >= MAX_UNANSWERED) {
        throw new PulseError(
          'flood',
          `a batch id was reused, or over ${MAX_UNANSWERED} batches are unanswered`,
        )
      }
      unanswered.add(id)
      const reply = (response: BatchResponse): void => {
        unanswered.delete(id)
        send({ id, answer: response })
      }
      receive(batch, () => reply(unsignedResponse('queued'))).then(reply, abort)
    }
  })
}
