import { Job } from '../../dht/job.ts'
import type { Log } from '../../dht/log.ts'
import type { Peer } from '../../dht/peer.ts'
import { messageOf, PulseError } from '../../protocols/errors.ts'
import {
  type Answer,
  type Link,
  MAX_UNANSWERED,
  openLink,
  type Parcel,
  plainAnswer,
  TELEMETRY,
} from '../../protocols/exchanges/delivery.ts'
import { hello } from '../../protocols/exchanges/negotiation.ts'
import { HEADS } from '../../protocols/exchanges/records.ts'
import { REGISTRY_CHAIN } from '../../protocols/records/any.ts'
import { backoff, type Clock, DAY, MINUTE, SECOND } from '../../protocols/time.ts'
import { timeHalted } from '../../protocols/trust/channel.ts'
import type { Entry, RelayQueue } from './queue.ts'

/** How long a parcel waits for central, not counting halts. */
const KEEP = 7 * DAY
const WINDOW = MAX_UNANSWERED / 2
const ANSWER_TIMEOUT = MINUTE
const MAX_RETRY_DELAY = 5 * SECOND

/** Moves the queue to central: each lane in order, and the lanes of one priority in turn. */
export class Forwarder {
  readonly #job: Job
  readonly #inFlight = new Set<Entry>()
  readonly #resting = new Map<string, { failures: number; until: number }>()
  #link: Link | undefined
  #linkedAtRegistry = 0
  #isCutOff = false
  #sweptAt = -Infinity

  constructor(
    private readonly peer: Peer,
    private readonly queue: RelayQueue,
    private readonly clock: Clock,
    private readonly log: Log,
  ) {
    const onError = (error: unknown): void => {
      if (!this.#isCutOff) log.warn({ error: messageOf(error) }, 'cannot relay; batches wait in the queue')
      this.#isCutOff = true
    }
    this.#job = new Job(() => this.#pass(), onError, MAX_RETRY_DELAY)
  }

  /** Whether batches are waiting because central cannot be reached. */
  get isCutOff(): boolean {
    return this.#isCutOff && this.queue.depth > 0
  }

  /** Tries again at once: one lane, because a parcel joined it, or all. */
  wake(lane?: string): void {
    if (lane) this.#resting.delete(lane)
    else this.#resting.clear()
    // While central is away, a new parcel is no reason to dial more often.
    if (!lane || !this.#isCutOff || this.queue.depth === 1) this.#job.wake()
  }

  async stop(): Promise<void> {
    const stopped = this.#job.stop()
    this.#disconnect()
    await stopped
  }

  #disconnect(): void {
    this.#link?.close()
    this.#link = undefined
  }

  async #pass(): Promise<number> {
    await this.#dropExpired()
    for (let next = this.#next(); next; next = this.#next()) {
      if (this.#linkedAtRegistry !== this.peer.ledger.registries.length) this.#disconnect()
      const link = this.#link ?? (await this.#connect())
      const [lane, entry] = next
      const parcel = await this.queue.read(entry)
      if (parcel) this.#forward(link, lane, entry, parcel)
      else await this.queue.remove(entry)
    }
    return this.#resting.size > 0 ? SECOND / 10 : SECOND
  }

  #next(): [string, Entry] | undefined {
    if (this.#inFlight.size >= WINDOW || this.peer.host.signal.aborted) return undefined
    const { lanes } = this.queue
    const halted = this.peer.channels.filter((name) => this.#channel(name).status === 'halted')
    for (const priority of this.queue.priorities) {
      for (const [lane, entries] of lanes) {
        if (performance.now() < (this.#resting.get(lane)?.until ?? 0)) continue
        const entry = entries.find((each) => !this.#inFlight.has(each))
        if (entry?.priority !== priority || (halted.includes(entry.channel) && !entry.passesHalt)) continue
        lanes.delete(lane)
        lanes.set(lane, entries)
        return [lane, entry]
      }
    }
    return undefined
  }

  #channel(name: string) {
    return this.peer.ledger.channel(name, this.clock())
  }

  async #connect(): Promise<Link> {
    const { peer } = this
    const central = await peer.reachCentral()
    // A central that lacks our newest registry would refuse, for good, the batches of a key added there.
    const registries = peer.ledger.registries.length
    const heads = await peer.host.asker(central)(HEADS, [])
    if ((heads.find(({ chain }) => chain === REGISTRY_CHAIN)?.height ?? 0) < registries) {
      throw new PulseError('behind', `central has not taken up registry ${registries} yet`, 'unknown')
    }
    this.#linkedAtRegistry = registries
    const offer = hello(peer.channels, peer.accepted)
    this.#link = await peer.host.withStream(central, TELEMETRY, (stream) => openLink(stream, offer))
    if (this.#isCutOff) this.log.info({ queue_depth: this.queue.depth }, 'central is back')
    this.#isCutOff = false
    return this.#link
  }

  #forward(link: Link, lane: string, entry: Entry, parcel: Parcel): void {
    const timer = setTimeout(() => link.close(new PulseError('timeout', 'central is silent')), ANSWER_TIMEOUT)
    this.#inFlight.add(entry)
    link
      .deliver(parcel)
      .then(
        (answer) => this.#onAnswer(lane, entry, answer),
        () => {
          if (this.#link === link) this.#link = undefined
          this.#rest(lane)
        },
      )
      .catch((error: unknown) => this.log.error({ error: messageOf(error) }, 'cannot update the queue'))
      .finally(() => {
        clearTimeout(timer)
        this.#inFlight.delete(entry)
        this.#job.wake()
      })
  }

  async #onAnswer(lane: string, entry: Entry, answer: Answer): Promise<void> {
    // The sender hears nothing of `later`: for it, the batch is still queued.
    if (answer.outcome !== 'later') entry.answer(answer)
    if (answer.outcome !== 'final') return this.#rest(lane)
    if (answer.reason) {
      // A stranger can cause the other refusals at will, and must not fill the log with them.
      const level = answer.reply && answer.reason !== 'superseded' ? 'warn' : 'debug'
      this.log[level]({ channel: entry.channel, reason: answer.reason }, 'central refused a batch for good')
    }
    this.#resting.delete(lane)
    await this.queue.remove(entry)
  }

  #rest(lane: string): void {
    const { failures = 0, until = 0 } = this.#resting.get(lane) ?? {}
    if (performance.now() < until) return
    const delay = backoff(failures, MAX_RETRY_DELAY)
    this.#resting.set(lane, { failures: failures + 1, until: performance.now() + delay })
  }

  async #dropExpired(): Promise<void> {
    const now = this.clock()
    if (Math.abs(now - this.#sweptAt) < MINUTE) return
    this.#sweptAt = now
    const expired = [...this.queue.lanes.values()]
      .flat()
      .filter(({ queuedAt }) => now - queuedAt > KEEP)
      .filter(
        ({ queuedAt, channel }) => now - queuedAt - timeHalted(this.#channel(channel), queuedAt, now) > KEEP,
      )
    for (const entry of expired) entry.answer(plainAnswer('later', 'expired'))
    await Promise.all(expired.map((entry) => this.queue.remove(entry)))
    if (expired.length > 0) this.log.warn({ batches: expired.length }, 'dropped batches that waited 7 days')
    for (const lane of this.#resting.keys()) if (!this.queue.lanes.has(lane)) this.#resting.delete(lane)
  }
}
