import type { Delivery, Stream } from '../../client/core/sending/stream.ts'
import { WINDOW } from '../../client/federation/connection.ts'
import { PulseError } from '../../protocols/errors.ts'
import { revocationIn, type ServiceItem } from '../../protocols/telemetry/batch.ts'
import { SECOND } from '../../protocols/time.ts'
import { batchesOf } from '../emit/batches.ts'
import { EmitCounter } from '../emit/counter.ts'
import { type EventFile, type EventFileLine, openEventFile } from '../emit/event-file.ts'
import { serviceThrough } from '../emit/service-client.ts'
import { unlockKey } from '../files/key-file.ts'
import { channelOf, withLightClient } from '../network/federation.ts'
import { peerAdjustedClock } from '../network/peer-clock.ts'
import type { FederationOptions, KeyOptions } from '../program/options.ts'
import type { CommandHandler } from '../program/program.ts'
import { stopSignal } from '../program/signals.ts'
import { ProgressBar } from '../terminal/progress.ts'

interface Streams {
  /** This is undefined when the channel has no contract in force. */
  ordered: Stream | undefined
  urgent: Stream
}

/**
 * Sends items in order. A revocation that gets no receipt is sent again by itself, so that no queue or halt can delay
 * it.
 */
async function deliver(items: ServiceItem[], { ordered, urgent }: Streams): Promise<Delivery[]> {
  const deliveries = (await ordered?.sendParsed(items)) ?? items.map((): Delivery => 'unsent')
  const stuck = items.flatMap((item, index) => {
    const delivery = deliveries[index]
    // A stream that does not wait for receipts rejects a grant dated in the future locally, so the revocations on the
    // same line were not sent.
    const isStuck = typeof delivery === 'string' || delivery?.reason === 'in_the_future'
    const revocation = isStuck && revocationIn(item)
    return revocation ? [{ revocation, index }] : []
  })
  const rescued = stuck.length > 0 ? await urgent.send(stuck.map(({ revocation }) => revocation)) : []
  for (const [at, { revocation, index }] of stuck.entries()) {
    if (revocation === items[index] && rescued[at] !== 'unsent') deliveries[index] = rescued[at] as Delivery
  }
  return deliveries
}

/**
 * Sends all lines. After a failure, a file is still read to its end to send its revocations, whereas a pipe is closed
 * with its remaining lines unread.
 */
async function sendAll(
  input: EventFile,
  streams: Streams,
  counter: EmitCounter,
  stopping: AbortSignal,
): Promise<void> {
  const out: Promise<void>[] = []
  let hasLeft = false
  const leave = (): void => {
    hasLeft = true
    input.stream.destroy()
  }
  stopping.addEventListener('abort', leave)
  const send = async (batch: EventFileLine[]): Promise<void> => {
    const deliveries = await deliver(
      batch.map(({ item }) => item as ServiceItem),
      streams,
    )
    counter.addAll(batch, deliveries)
    if (input.size === undefined && (streams.ordered?.failure || !streams.ordered)) leave()
  }
  try {
    for await (const batch of batchesOf(input, (faulty) => counter.addAll(faulty, []))) {
      if (out.length === WINDOW) await out.shift()
      out.push(send(batch))
    }
  } catch (error) {
    if (!hasLeft) throw error
    counter.isCutShort = true
  } finally {
    await Promise.all(out)
  }
}

type Options = FederationOptions & KeyOptions & { channel: string; wait: boolean; timeout: number }

export const emit: CommandHandler<Options, [string]> = async (output, options, file) => {
  const { channel, wait } = options
  const input = await openEventFile(file)
  const key = await unlockKey(options)
  return withLightClient(options, async (lightClient) => {
    const clock = await peerAdjustedClock(lightClient)
    const { status, inForce } = channelOf(lightClient, channel, clock())
    if (status === 'expired') output.note(`warning: the pointer of ${channel} has expired`)
    const service = serviceThrough(lightClient, { key, channel, clock })
    const stream = (): Stream =>
      service.stream({ until: wait ? 'receipt' : 'queued', patience: options.timeout * SECOND })
    const isOpen = status === 'active' || status === 'expired'
    const streams = { ordered: isOpen ? stream() : undefined, urgent: stream() }
    const close = () => service.shutdown({ timeout: 0 })
    const stopping = stopSignal()
    stopping.addEventListener('abort', close)

    const progress = new ProgressBar(output, input.size ?? 0)
    const counter = new EmitCounter(input.name, progress)
    await sendAll(input, streams, counter, stopping).finally(() => {
      progress.stop()
      return close()
    })

    output.result(counter.counts)
    const isWhole = counter.counts.unsent === 0 && !counter.isCutShort && (counter.unconfirmed === 0 || !wait)
    if (isWhole) return counter.hasFailures ? 'no' : undefined
    const state = status === 'halted' ? `is halted: ${inForce?.payload.reason}` : 'has no contract in force'
    const { code, message, answer } =
      streams.ordered?.failure ??
      new PulseError(status === 'active' ? 'incomplete' : status, `${channel} ${state}`, 'unknown')
    throw new PulseError(
      code,
      `${message}\nSend the lines again; lines that were already accepted are recognised as duplicates.`,
      answer,
    )
  })
}
