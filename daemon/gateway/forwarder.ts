import { randomBytes } from 'node:crypto'
import { sendBatch } from '../../client/core/sending/send-batch.ts'
import { KIB } from '../../protocols/bytes.ts'
import type { Id } from '../../protocols/canonical.ts'
import type { SigningKey } from '../../protocols/crypto/keys.ts'
import { messageOf, PulseError, remoteCode } from '../../protocols/errors.ts'
import { Backoff } from '../../protocols/runtime/backoff.ts'
import { Job } from '../../protocols/runtime/job.ts'
import type { StreamPosition } from '../../protocols/telemetry/batch.ts'
import { instant, SECOND } from '../../protocols/time.ts'
import type { Problem, Role, RoleContext } from '../role.ts'
import { itemsOf, revocationOf, takeBatch } from './batches.ts'
import { connectionThrough } from './connection.ts'
import type { CurrentBundle } from './contract.ts'
import type { GatewayQueue, QueueEntry } from './queue.ts'

/** The number of batches in flight at once. It is enough to keep central's writer busy. */
const WINDOW = 8
/** Fewer bytes than this hardly ever fill a batch, so they are not even read while others are in flight. */
const SMALLEST_FULL_BATCH = 64 * KIB
const MAX_RETRY_DELAY = 5 * SECOND
/** When requests have waited this long, their revocations go ahead of the rest, and the node says why they wait. */
const STALLED_AFTER = 30 * SECOND

interface ForwarderInit extends Pick<RoleContext, 'peer' | 'clock' | 'log'> {
  role: Role
  key: SigningKey
  channel: string
  queue: GatewayQueue
  bundle: CurrentBundle
}

interface PendingBatch {
  sequence: number
  /** The number after that of the last entry. */
  end: number
  entries: QueueEntry[]
  bytes: number
  sentOver?: Route
  isReceipted?: boolean
}

/** A run of batches under one registry and one list of accepted bundles. Any failure ends it. */
interface Route {
  connection: ReturnType<typeof connectionThrough>
  trust: string
  ending: AbortController
}

const newLane = (): string => randomBytes(16).toString('hex')

/**
 * Sends the queue to central in order, and removes each request once it holds central's receipt. After any failure
 * it signs and seals the unanswered batches again, under the keys and the bundle that are then in force.
 */
export class GatewayForwarder {
  #lane = newLane()
  /** Whether the pending batches are an earlier run's. They end its stream, and new ones wait for that. */
  #isResuming = false
  readonly #pending: PendingBatch[] = []
  readonly #backoff = new Backoff(MAX_RETRY_DELAY)
  readonly #jobs: [sending: Job, overtaking: Job]
  #sequence = 0
  /** The number of the first entry that is in no batch yet. */
  #next = 0
  /** The number of the first entry whose revocations have not gone ahead. */
  #nextToOvertake = 0
  #route: Route | undefined
  #failure: { message: string; since: number } | undefined

  constructor(private readonly init: ForwarderInit) {
    this.#jobs = [
      new Job(
        () => this.#pass(),
        (error) => this.#fail(this.#route, error),
      ),
      new Job(
        (signal) => this.#overtake(signal),
        (error) => init.log.debug({ error: messageOf(error) }, 'cannot send revocations ahead'),
      ),
    ]
  }

  get problem(): Problem | undefined {
    const failure = this.#failure
    if (!failure || performance.now() - failure.since < STALLED_AFTER) return undefined
    return { code: 'gateway_stalled', message: `the gateway's requests are waiting: ${failure.message}` }
  }

  /** Takes up the batches that had no receipt when the node stopped. */
  async resume(): Promise<void> {
    const { queue } = this.init
    const { lane = this.#lane, batches = [] } = queue.sentBefore ?? {}
    for (const { sequence, end } of batches) {
      const { entries, bytes } = await takeBatch(queue.from(this.#next), ({ number }) => number < end)
      if (entries.length === 0 || (entries[0] as QueueEntry).number >= end) continue
      this.#pending.push({ sequence, end, entries, bytes })
      ;[this.#lane, this.#sequence, this.#next, this.#isResuming] = [lane, sequence, end, true]
    }
  }

  start(): void {
    this.init.peer.records.subscribe(() => this.wake())
    for (const job of this.#jobs) job.wake()
  }

  wake(): void {
    this.#jobs[0].wake()
  }

  async stop(): Promise<void> {
    const stopped = Promise.all(this.#jobs.map((job) => job.stop()))
    this.#endRoute()
    await stopped
  }

  async #pass(): Promise<number> {
    const { peer, role, channel, queue, bundle } = this.init
    const unreceipted = this.#pending.findIndex(({ isReceipted }) => !isReceipted)
    const done = this.#pending.slice(0, unreceipted < 0 ? undefined : unreceipted)
    if (done.length > 0) await queue.remove(done.flatMap(({ entries }) => entries))
    this.#pending.splice(0, done.length)
    if (queue.depth === 0) return SECOND
    if (this.#backoff.remaining > 0) return this.#backoff.remaining

    const accepted = peer.accepted(channel)
    const trust = `${peer.ledger.registries.length} ${accepted}`
    if (this.#route?.trust !== trust) this.#endRoute()
    if (accepted.length === 0) return SECOND
    const current = await bundle.get()
    this.#route ??= {
      connection: connectionThrough(role, peer, channel),
      trust,
      ending: new AbortController(),
    }
    const route = this.#route
    await this.#fillWindow()
    for (const batch of this.#pending) {
      if (batch.isReceipted || batch.sentOver === route) continue
      // A request stays under the bundle that mapped it for as long as that is accepted, since central migrates it.
      const { contract } = batch.entries[0] as QueueEntry
      const fitTo = accepted.includes(contract) ? undefined : current
      const stream = { id: this.#lane, sequence: batch.sequence, lowest: this.#pending[0]?.sequence ?? 1 }
      batch.sentOver = route
      this.#send(route, itemsOf(batch.entries, fitTo), fitTo?.id ?? contract, stream).then(
        () => this.#onReceipt(batch),
        (error: unknown) => this.#fail(route, error),
      )
    }
    return SECOND
  }

  async #fillWindow(): Promise<void> {
    const { queue } = this.init
    if (this.#isResuming && this.#pending.length > 0) return
    if (this.#isResuming) [this.#lane, this.#isResuming] = [newLane(), false]
    const batches = [...this.#pending]
    while (batches.length < WINDOW) {
      const unsent = batches.reduce((bytes, batch) => bytes - batch.bytes, queue.bytes)
      if (batches.length > 0 && unsent < SMALLEST_FULL_BATCH) break
      const { sequence = this.#sequence, end = this.#next } = batches.at(-1) ?? {}
      const { entries, bytes, isFull } = await takeBatch(queue.from(end), (a, b) => a.contract === b.contract)
      const last = entries.at(-1)
      // A batch that is not full waits for those in flight, since sealing and signing cost the same for any size.
      if (!last || (!isFull && batches.length > 0)) break
      batches.push({ sequence: sequence + 1, end: last.number + 1, entries, bytes })
    }
    const added = batches.slice(this.#pending.length)
    if (added.length === 0) return
    await queue.noteSent({
      lane: this.#lane,
      batches: batches.map(({ sequence, end }) => ({ sequence, end })),
    })
    this.#pending.push(...added)
    for (const { sequence, end } of added) [this.#sequence, this.#next] = [sequence, end]
  }

  /** Sends the revocations of requests that wait, which need no bundle and pass a halt. The requests stay queued. */
  async #overtake(signal: AbortSignal): Promise<number> {
    const { peer, role, channel, queue, clock } = this.init
    const oldest = this.#pending[0]?.entries[0]
    const isStalled = oldest && clock() - oldest.received_at > STALLED_AFTER
    if (queue.depth === 0 || !(isStalled || peer.accepted(channel).length === 0)) return SECOND
    const { entries } = await takeBatch(queue.from(Math.max(this.#nextToOvertake, oldest?.number ?? 0)))
    const last = entries.at(-1)
    if (!last) return SECOND
    const items = entries.flatMap((entry) => entry.items.flatMap((item) => revocationOf(item) ?? []))
    const route = { connection: connectionThrough(role, peer, channel), ending: { signal } }
    if (items.length > 0) await this.#send(route, items, null)
    this.#nextToOvertake = last.number + 1
    return 0
  }

  /** Resolves once central has processed the items. */
  async #send(
    { connection, ending }: Pick<Route, 'connection'> & { ending: { signal: AbortSignal } },
    items: object[],
    contract_id: Id | null,
    stream?: StreamPosition,
  ): Promise<void> {
    const { peer, key, channel, clock } = this.init
    const header = { network: peer.ledger.network, channel, contract_id, signed_at: instant(clock()), stream }
    const { id: lane, sequence } = stream ?? { id: newLane(), sequence: 1 }
    const checkedItems = items.map((item) => ({ item }))
    const receipt = await sendBatch(connection, { key, lane, sequence, header, checkedItems }, ending.signal)
    if (receipt.status === 'resend')
      throw new PulseError('resend', `central is waiting for batch ${receipt.resend_from}`, 'unknown')
    if (receipt.status !== 'processed')
      throw new PulseError(remoteCode(receipt.reason), receipt.message, 'unknown')
  }

  #onReceipt(batch: PendingBatch): void {
    batch.isReceipted = true
    this.#failure = undefined
    this.#backoff.failures = 0
    this.wake()
  }

  #fail(route: Route | undefined, error: unknown): void {
    if (route !== this.#route) return
    const message = messageOf(error)
    if (message !== this.#failure?.message)
      this.init.log.warn({ error: message }, "cannot send the gateway's requests; they wait in its queue")
    this.#failure = { message, since: this.#failure?.since ?? performance.now() }
    // Central is past these batches only if the store is an older copy.
    if (error instanceof PulseError && error.code === 'superseded') this.#lane = newLane()
    this.#endRoute()
    this.#backoff.fail()
    if (route) this.wake()
  }

  #endRoute(): void {
    const route = this.#route
    this.#route = undefined
    route?.ending.abort()
  }
}
