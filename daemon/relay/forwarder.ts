import type { PeerId } from '@libp2p/interface'
import type { Peer } from '../../dht/peer.ts'
import { messageOf, PulseError } from '../../protocols/errors.ts'
import {
  type BatchResponse,
  type BatchStream,
  MAX_UNANSWERED,
  openBatchStream,
  type SealedBatch,
  TELEMETRY,
  unsignedResponse,
} from '../../protocols/exchanges/delivery.ts'
import { hello } from '../../protocols/exchanges/negotiation.ts'
import { HEADS } from '../../protocols/exchanges/records.ts'
import { REGISTRY_CHAIN } from '../../protocols/records/any.ts'
import { Backoff } from '../../protocols/runtime/backoff.ts'
import { Job } from '../../protocols/runtime/job.ts'
import type { Log } from '../../protocols/runtime/log.ts'
import { type Clock, DAY, MINUTE, SECOND } from '../../protocols/time.ts'
import { timeHalted } from '../../protocols/trust/channel.ts'
import { coalescing } from './coalescing.ts'
import type { OutageLog } from './outage-log.ts'
import type { QueueEntry, RelayQueue } from './queue.ts'
import type { RunningTime } from './running-time.ts'

/** How long a batch is kept for central. Halts, and the time for which the edge is stopped, do not count. */
export const KEEP = 7 * DAY
const WINDOW = MAX_UNANSWERED / 2
const RESPONSE_TIMEOUT = MINUTE
const MAX_RETRY_DELAY = 5 * SECOND
/** A partition that central has deferred for this long is reported as stalled. */
const STALLED_AFTER = MINUTE
/**
 * The reasons for `later` that do not cause a failover, because another replica would give them too or they
 * clear quickly.
 */
const SAME_EVERYWHERE = ['halted', 'rate_limited', 'busy']

interface RetryState {
  backoff: Backoff
  /** Why central deferred the partition, and since when by the wall clock. */
  deferred?: { reason: string; since: number }
}

/**
 * Forwards queued batches to central. Each partition is sent in order, and partitions of the same priority
 * take turns.
 */
export class Forwarder {
  readonly #job: Job
  /** The batches in flight, in the order of sending, each with the timer for its response. */
  readonly #inFlight = new Map<QueueEntry, NodeJS.Timeout>()
  readonly #retries = new Map<string, RetryState>()
  #stream: (BatchStream & { central: PeerId }) | undefined
  #connectedAtRegistry = 0
  #isCutOff = false
  #sweptAt = -Infinity

  constructor(
    private readonly peer: Peer,
    private readonly queue: RelayQueue,
    private readonly running: RunningTime,
    private readonly clock: Clock,
    private readonly log: Log,
    private readonly outages: OutageLog,
  ) {
    const onError = (error: unknown): void => {
      if (!this.#isCutOff) log.warn({ error: messageOf(error) }, 'cannot relay; batches wait in the queue')
      this.#isCutOff = true
      if (queue.depth > 0) outages.begin(clock())
    }
    this.#job = new Job(() => this.#pass(), onError, MAX_RETRY_DELAY)
    peer.replicas.onFailover(() => this.#disconnect())
  }

  /** Whether batches are waiting because central cannot be reached. */
  get isCutOff(): boolean {
    return this.#isCutOff && this.queue.depth > 0
  }

  /**
   * The reason for each partition that central has been deferring for a minute or more. A halt does not count
   * as a stall.
   */
  get stalls(): string[] {
    const halted = this.#halted()
    return [...this.#retries].flatMap(([partition, { deferred }]) => {
      const [first] = this.queue.partitions.get(partition) ?? []
      const isWaiting = first && (first.passesHalt || !halted.includes(first.channel))
      return isWaiting && deferred && this.clock() - deferred.since >= STALLED_AFTER ? [deferred.reason] : []
    })
  }

  /** Ends the backoff of one partition, because a batch was added to it, or of all partitions. */
  wake(partition?: string): void {
    for (const retry of partition ? [this.#retries.get(partition)] : this.#retries.values())
      retry?.backoff.reset()
    // While central is unreachable, a new batch is no reason to dial more often.
    if (!partition || !this.#isCutOff || this.queue.depth === 1) this.#job.wake()
  }

  async stop(): Promise<void> {
    const stopped = this.#job.stop()
    this.#disconnect()
    await stopped
  }

  #disconnect(): void {
    this.#stream?.close()
    this.#stream = undefined
  }

  async #pass(): Promise<number> {
    await this.#dropExpired()
    for (let next = this.#next(); next; next = this.#next()) {
      if (this.#connectedAtRegistry !== this.peer.ledger.registries.length) this.#disconnect()
      const stream = this.#stream ?? (await this.#connect())
      const [partition, entry] = next
      const batch = await this.queue.read(entry)
      if (batch) this.#forward(stream, partition, entry, this.#withDelay(batch, entry))
    }
    return this.#retries.size > 0 ? SECOND / 10 : SECOND
  }

  /**
   * Adds the time that a batch has been delayed. The larger of two measures is used: the wall clock includes
   * time for which the edge was stopped, and the running time is unaffected if the clock is set back.
   */
  #withDelay({ delay: _claimed, ...batch }: SealedBatch, { queuedAt, runningTime }: QueueEntry): SealedBatch {
    const now = this.clock()
    const running = Math.max(0, this.running.now() - runningTime)
    const queued = Math.max(Math.round(now - queuedAt), running)
    const cut_off = this.outages
      .recent(now)
      .map(([since, until]): [number, number] => [Math.round(now - since), Math.round(now - until)])
    return queued < SECOND && cut_off.length === 0 ? batch : { ...batch, delay: { queued, running, cut_off } }
  }

  #next(): [string, QueueEntry] | undefined {
    if (this.#inFlight.size >= WINDOW || this.peer.host.signal.aborted) return undefined
    const { partitions, fairQueue } = this.queue
    let halted: string[] | undefined
    for (const priority of this.queue.priorities) {
      for (const partition of fairQueue) {
        if (this.#retries.get(partition)?.backoff.remaining) continue
        const entry = partitions.get(partition)?.find((each) => !this.#inFlight.has(each))
        if (entry?.priority !== priority) continue
        halted ??= this.#halted()
        if (halted.includes(entry.channel) && !entry.passesHalt) continue
        fairQueue.moveToBack(partition)
        return [partition, entry]
      }
    }
    return undefined
  }

  #halted(): string[] {
    return this.peer.channels.filter((name) => this.#channel(name).status === 'halted')
  }

  #channel(name: string) {
    return this.peer.ledger.channel(name, this.clock())
  }

  async #connect(): Promise<BatchStream & { central: PeerId }> {
    const central = await this.peer.replicas.reach()
    const stream = await this.#openStreamTo(central).catch((error: unknown) => {
      this.peer.replicas.failOver(central)
      throw error
    })
    this.#stream = { ...stream, central }
    if (this.#isCutOff) this.log.info({ queue_depth: this.queue.depth }, 'central is back')
    this.#isCutOff = false
    this.outages.end(this.clock())
    return this.#stream
  }

  async #openStreamTo(central: PeerId): Promise<BatchStream> {
    const { peer } = this
    // A central that lacks our newest registry would permanently refuse the batches of a key that it adds.
    const registries = peer.ledger.registries.length
    const heads = await peer.host.requester(central)(HEADS, [])
    if ((heads.find(({ chain }) => chain === REGISTRY_CHAIN)?.height ?? 0) < registries) {
      throw new PulseError('behind', `central has not received registry ${registries} yet`, 'unknown')
    }
    this.#connectedAtRegistry = registries
    const offer = hello(peer.channels, peer.accepted)
    return peer.host.withStream(central, TELEMETRY, (raw) => openBatchStream(coalescing(raw), offer))
  }

  #forward(
    stream: BatchStream & { central: PeerId },
    partition: string,
    entry: QueueEntry,
    batch: SealedBatch,
  ): void {
    const timer = setTimeout(() => {
      stream.close(new PulseError('timeout', 'central is silent'))
      this.peer.replicas.failOver(stream.central)
    }, RESPONSE_TIMEOUT)
    this.#inFlight.set(entry, timer)
    stream
      .deliver(batch)
      .then(
        (response) => {
          // The timers of later batches restart, because on a slow link they have only been waiting behind
          // this one.
          const timers = [...this.#inFlight.values()]
          for (const later of timers.slice(timers.indexOf(timer) + 1)) later.refresh()
          if (response.outcome === 'later' && !SAME_EVERYWHERE.includes(response.reason ?? ''))
            this.peer.replicas.failOver(stream.central)
          this.#onResponse(partition, entry, response)
        },
        () => {
          if (this.#stream === stream) this.#stream = undefined
          this.#backOff(partition)
        },
      )
      .finally(() => {
        clearTimeout(timer)
        this.#inFlight.delete(entry)
        this.#job.wake()
      })
  }

  #onResponse(partition: string, entry: QueueEntry, response: BatchResponse): void {
    // A `later` response is passed on only if the sender should slow down. Otherwise the batch is still
    // queued, as the sender was told.
    if (response.outcome !== 'later' || response.reason === 'rate_limited') entry.respond(response)
    if (response.outcome !== 'final') {
      this.#backOff(partition, response.reason ?? response.outcome)
      return
    }
    if (response.reason) {
      // Anyone can cause the other refusals at will, so they are logged only at debug level.
      const level = response.reply && response.reason !== 'superseded' ? 'warn' : 'debug'
      this.log[level]({ channel: entry.channel, reason: response.reason }, 'central refused a batch for good')
    }
    this.#retries.delete(partition)
    this.queue
      .remove(entry)
      .catch((error: unknown) => this.log.error({ error: messageOf(error) }, 'cannot update the queue'))
  }

  #backOff(partition: string, reason?: string): void {
    const retry = this.#retries.get(partition) ?? { backoff: new Backoff(MAX_RETRY_DELAY) }
    this.#retries.set(partition, retry)
    if (reason) retry.deferred = { reason, since: retry.deferred?.since ?? this.clock() }
    retry.backoff.fail()
  }

  async #dropExpired(): Promise<void> {
    const [now, ran] = [this.clock(), this.running.now()]
    if (ran - this.#sweptAt < MINUTE) return
    this.#sweptAt = ran
    // If this write fails, batches are only kept longer. A bad disk must not stop relaying.
    if (this.queue.depth > 0) await this.running.save().catch(() => {})
    // The smaller age is used, so that a clock that jumps ahead cannot expire a batch that its sender was
    // told is queued.
    const ageOf = ({ queuedAt, runningTime }: QueueEntry): number =>
      Math.min(now - queuedAt, ran - runningTime)
    const expired = [...this.queue.partitions.values()]
      .flat()
      .filter((entry) => ageOf(entry) > KEEP)
      .filter((entry) => ageOf(entry) - timeHalted(this.#channel(entry.channel), entry.queuedAt, now) > KEEP)
    for (const entry of expired) entry.respond(unsignedResponse('later', 'expired'))
    await Promise.all(expired.map((entry) => this.queue.remove(entry)))
    if (expired.length > 0) this.log.warn({ batches: expired.length }, 'dropped batches that waited 7 days')
    for (const partition of this.#retries.keys())
      if (!this.queue.partitions.has(partition)) this.#retries.delete(partition)
  }
}
