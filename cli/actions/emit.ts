import { open } from 'node:fs/promises'
import { routeThrough } from '../../client/route.ts'
import { type Delivery, Sender } from '../../client/sender.ts'
import { PulseError } from '../../protocols/errors.ts'
import { type Item, MAX_BATCH_BYTES, MAX_BATCH_ITEMS, revocationIn } from '../../protocols/telemetry/batch.ts'
import { type ItemResult, rejected } from '../../protocols/telemetry/receipt.ts'
import { SECOND } from '../../protocols/time.ts'
import { wrongUsage } from '../arguments.ts'
import { type Line, readEventFile } from '../event-file.ts'
import { channelOf, visit } from '../federation.ts'
import { unlockKey } from '../key-file.ts'
import type { FederationOptions, KeyOptions } from '../options.ts'
import type { Action } from '../program.ts'
import { Progress } from '../progress.ts'

/** Batches out at once: enough to keep central's writer fed. */
const WINDOW = 16
/** Leaves room for what stamping and normalising add to each line. */
const BATCH_BYTES = MAX_BATCH_BYTES / 4

type Sendable = Line & { item: Item }

/** Counts what became of each line, and reports those that need the sender's attention. */
class Tally {
  readonly counts = {
    accepted: 0,
    duplicate: 0,
    sampled_out: 0,
    queued: 0,
    rejected: {} as Record<string, number>,
    consent_changes: 0,
    unsent: 0,
  }
  /** Lines that only a relay has vouched for, changes of consent included. */
  awaited = 0
  #bytes = 0

  constructor(
    private readonly file: string,
    private readonly progress: Progress,
  ) {}

  get hasFaults(): boolean {
    return Object.keys(this.counts.rejected).some((reason) => reason !== 'consent_missing')
  }

  add(line: Line, result: ItemResult | 'queued' | 'unsent'): void {
    const { counts } = this
    if (result === 'queued') {
      this.awaited++
      counts['item' in line && 'consent' in line.item ? 'consent_changes' : 'queued']++
    } else if (result === 'unsent') counts.unsent++
    else if (result.status === 'applied') counts.consent_changes++
    else if (result.status !== 'rejected') counts[result.status]++
    else {
      const { reason = 'unknown', detail } = result
      counts.rejected[reason] = (counts.rejected[reason] ?? 0) + 1
      if (reason !== 'consent_missing')
        this.progress.note(`${this.file}:${line.number}: ${reason}: ${detail}`)
    }
    this.#bytes += line.size
    this.progress.update(this.#bytes, `${counts.accepted + counts.queued} sent`)
  }

  addAll(lines: Line[], delivery: Delivery): void {
    for (const [index, line] of lines.entries()) {
      this.add(line, typeof delivery === 'string' ? delivery : (delivery[index] as ItemResult))
    }
  }
}

function* batchesOf(lines: Sendable[]): Generator<Sendable[]> {
  let [batch, bytes]: [Sendable[], number] = [[], 0]
  for (const line of lines) {
    if (batch.length === MAX_BATCH_ITEMS || bytes + line.size > BATCH_BYTES) {
      yield batch
      ;[batch, bytes] = [[], 0]
    }
    batch.push(line)
    bytes += line.size
  }
  if (batch.length > 0) yield batch
}

/** When the stream cannot go on, as in a halt, the revocations in the file still go out, on their own. */
async function deliver(
  batch: Sendable[],
  sender: Sender | undefined,
  urgent: Sender,
  tally: Tally,
): Promise<void> {
  const delivery = (await sender?.send(batch.map(({ item }) => item))) ?? 'unsent'
  if (delivery !== 'unsent') return tally.addAll(batch, delivery)

  const revocations = batch.flatMap((line) => {
    const item = revocationIn(line.item)
    if (item !== line.item) tally.add(line, 'unsent')
    return item ? [{ line, item }] : []
  })
  if (revocations.length === 0) return
  const outcome = await urgent.send(revocations.map(({ item }) => item))
  for (const [index, { line, item }] of revocations.entries()) {
    if (item === line.item)
      tally.add(line, typeof outcome === 'string' ? outcome : (outcome[index] as ItemResult))
  }
}

async function openInput(file: string): Promise<{ chunks: AsyncIterable<Buffer>; size: number }> {
  if (file === '-') return { chunks: process.stdin, size: 0 }
  const handle = await open(file)
  const stats = await handle.stat()
  if (stats.isDirectory()) throw wrongUsage(`${file} is a folder, not a file`)
  return { chunks: handle.createReadStream(), size: stats.size }
}

type Options = FederationOptions & KeyOptions & { channel: string; wait: boolean; timeout: number }

export const emit: Action<Options, [string]> = async (output, options, file) => {
  const { chunks, size } = await openInput(file)
  const key = await unlockKey(options)
  return visit(options, async (visitor) => {
    const { status, inForce } = channelOf(visitor, options.channel)
    if (status === 'expired') output.note(`warning: the pointer of ${options.channel} has expired`)
    const newSender = (): Sender =>
      new Sender({
        key,
        findRoute: routeThrough(visitor, options.channel, Date.now),
        clock: Date.now,
        until: options.wait ? 'receipt' : 'queued',
        patience: options.timeout * SECOND,
      })
    const isOpen = status === 'active' || status === 'expired'
    const [sender, urgent] = [isOpen ? newSender() : undefined, newSender()]
    const progress = new Progress(output, size)
    const tally = new Tally(file === '-' ? 'stdin' : file, progress)

    try {
      const out: Promise<void>[] = []
      for await (const lines of readEventFile(chunks)) {
        for (const line of lines) if ('problem' in line) tally.add(line, rejected('malformed', line.problem))
        for (const batch of batchesOf(lines.filter((line) => 'item' in line))) {
          if (out.length === WINDOW) await out.shift()
          out.push(deliver(batch, sender, urgent, tally))
        }
      }
      await Promise.all(out)
    } finally {
      progress.stop()
      await Promise.all([sender?.close(), urgent.close()])
    }

    output.result(tally.counts)
    if (tally.counts.unsent === 0 && (tally.awaited === 0 || !options.wait))
      return tally.hasFaults ? 'no' : undefined
    const state = status === 'halted' ? `is halted: ${inForce?.payload.reason}` : 'has no contract in force'
    const failure =
      sender?.failure ?? urgent.failure ?? new PulseError(status, `${options.channel} ${state}`, 'unknown')
    throw new PulseError(failure.code, `${failure.message}\nSending the file again is safe.`, failure.answer)
  })
}
