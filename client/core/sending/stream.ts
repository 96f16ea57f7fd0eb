import { randomBytes } from '@noble/hashes/utils.js'
import { samplesEvent } from '../../../contracts/telemetry/sampling.ts'
import { toHex } from '../../../protocols/bytes.ts'
import type { Id } from '../../../protocols/canonical.ts'
import type { SigningKey } from '../../../protocols/crypto/keys.ts'
import { messageOf, PulseError, remoteCode } from '../../../protocols/errors.ts'
import { Backoff } from '../../../protocols/runtime/backoff.ts'
import { Job } from '../../../protocols/runtime/job.ts'
import { isRevocation, revocationIn, type ServiceItem } from '../../../protocols/telemetry/batch.ts'
import {
  type ItemResult,
  inTheFuture,
  type Outcome,
  SAMPLED_OUT,
} from '../../../protocols/telemetry/receipt.ts'
import { type Clock, instant, isAhead, SECOND } from '../../../protocols/time.ts'
import { readItem } from '../arguments.ts'
import { checkEvent, type Terms } from '../terms.ts'
import { type CentralConnection, type ConnectionLease, RESPONSE_TIMEOUT } from './central-connection.ts'
import { syncClock } from './clock-sync.ts'
import { type CheckedItem, sendBatch } from './send-batch.ts'
import { BackpressureError, type Connection } from './transport.ts'

const MAX_RETRY_DELAY = 2 * SECOND
/**
 * If a batch is signed within this time of the call to `send`, its `signed_at` serves as the time of its
 * undated events.
 */
const SIGNING_SLACK = 2 * SECOND

/**
 * The outcome of an item: central's result, `queued` if it is on a relay's disk, or `unsent` if nobody is
 * known to have it.
 */
export type Delivery = ItemResult | 'queued' | 'unsent'

export interface StreamOptions {
  /**
   * When a batch counts as delivered. Only `receipt`, the default, is proof. `queued` trusts the relay's
   * claim.
   */
  until?: 'receipt' | 'queued'
  /** How long to keep retrying while no batch makes progress, in milliseconds. 30 s by default. */
  patience?: number
}

interface StreamInit extends Required<StreamOptions> {
  network: Id
  channel: string
  key: SigningKey
  central: CentralConnection
  clock: Clock
  stopping: AbortSignal
  terms(): Terms | undefined
}

/** A lease on the shared connection. It counts from the request, before the connection is open. */
interface Route extends ConnectionLease {
  open?: Connection
  openedAt: number
}

interface PendingBatch {
  items: ServiceItem[]
  /** When the caller passed the batch to `send`, by this machine's clock. */
  givenAt: number
  /** By index, the items that were found to be dated in the future. Only their revocations are sent. */
  premature: Map<number, ItemResult>
  /**
   * The items as validated at the last attempt. The local results among them stand, whatever happens to the
   * rest.
   */
  checkedItems?: CheckedItem[]
  sentOver?: Route
  attempt?: AbortController
  isQueued: boolean
  settle(deliveries: Delivery[]): void
}

/** Validates and samples an event and strips its personal fields, before any of it leaves this process. */
function checkItem(item: ServiceItem, terms: Terms | undefined): CheckedItem {
  if (!('event_type' in item)) return { item }
  const checked = checkEvent(terms, item.event_type, item.fields ?? {})
  if ('reason' in checked) return { status: 'rejected', ...checked }
  // Sticky sampling depends on the pseudonym, which only central knows.
  return samplesEvent(checked.type, item) ? { item: { ...item, fields: checked.fields } } : SAMPLED_OUT
}

/**
 * Whether an item's outcome depends on the clock. A revocation applies whatever its time, so it never waits
 * for the clock.
 */
const needsTime = (item: ServiceItem): boolean =>
  'event_type' in item || (item.changed_at !== undefined && !isRevocation(item))

/**
 * Rejects an item that is dated in the future. Central would reject it too, but a caller who does not wait
 * for the receipt would never learn that.
 */
function rejectIfFuture(item: ServiceItem, now: number): ItemResult | undefined {
  const [key, time] =
    'event_type' in item
      ? (['emitted_at', item.emitted_at] as const)
      : (['changed_at', item.changed_at] as const)
  return time && !isRevocation(item) && isAhead(Date.parse(time), now) ? inTheFuture(key) : undefined
}

/**
 * Fixes the time of an undated event, which would otherwise move with each new signature. A sampled event
 * stays undated, because its time is an input of the sampling, which must give the same result whenever it is
 * sent.
 */
function dated(item: ServiceItem, time: number, terms: Terms | undefined): ServiceItem {
  if (!('event_type' in item) || item.emitted_at) return item
  const checked = checkEvent(terms, item.event_type, item.fields ?? {})
  return 'reason' in checked || checked.type.sampleRate < 1 ? item : { ...item, emitted_at: instant(time) }
}

function withoutReceipt({ items, checkedItems = [], isQueued }: PendingBatch): Delivery[] {
  return items.map((item, index) => {
    const each = checkedItems[index] ?? { item }
    return 'status' in each ? each : isQueued ? 'queued' : 'unsent'
  })
}

/**
 * Sends batches without buffering them, for a caller who can read the items again, as from a file. Many
 * batches are in flight at once, and central orders them by their sequence numbers.
 */
export class Stream {
  /** The error with which the stream gave up, if it has. */
  failure: PulseError | undefined
  readonly #id = toHex(randomBytes(16))
  readonly #pending = new Map<number, PendingBatch>()
  /**
   * The sequences that have no receipt, in ascending order. They include batches that were settled as
   * `queued`, because central must still wait for those.
   */
  readonly #unreceipted = new Set<number>()
  readonly #job = new Job(
    async () => this.#pass(),
    (error) => this.#abandon(this.#route, error),
    0,
  )
  #sequence = 0
  #route: Route | undefined
  readonly #backoff = new Backoff(MAX_RETRY_DELAY)
  #lastError: unknown
  /** While a relay applies backpressure, only one batch is in flight at a time. */
  #isThrottled = false
  #progressAt = 0
  #centralTime: 'unasked' | 'awaited' | 'asked' = 'unasked'

  constructor(private readonly init: StreamInit) {
    init.stopping.addEventListener('abort', this.close)
  }

  /** Sends one batch after the earlier ones, and resolves with the outcome of each item. It never rejects. */
  send(given: ServiceItem[]): Promise<Delivery[]> {
    // Sampling uses an event's id and time, so they must be normalised here exactly as central will parse
    // them.
    return this.sendParsed(given.map(readItem))
  }

  /** Like `send`, for a caller that has already parsed the items as central will. */
  sendParsed(items: ServiceItem[]): Promise<Delivery[]> {
    if (this.init.stopping.aborted) this.close()
    if (this.failure) return Promise.resolve(items.map(() => 'unsent'))
    if (this.#pending.size === 0) this.#progressAt = performance.now()
    const sequence = ++this.#sequence
    this.#unreceipted.add(sequence)
    return new Promise((settle) => {
      this.#pending.set(sequence, {
        items,
        givenAt: this.init.clock(),
        premature: new Map(),
        isQueued: false,
        settle,
      })
      this.#job.wake()
    })
  }

  /** Closes the stream, and settles the pending batches as `queued` or `unsent`. */
  readonly close = (): void =>
    this.#giveUp(new PulseError('closed', 'stopped before everything was delivered', 'unknown'))

  #pass(): number | undefined {
    const now = performance.now()
    if (this.#pending.size === 0) return void this.#releaseRoute()
    if (now - this.#progressAt > this.init.patience) return void this.#giveUp(this.#timeout())
    const { remaining } = this.#backoff
    if (remaining > 0) return remaining

    this.#route ??= this.#openRoute()
    const route = this.#route
    if (!route.open) return SECOND / 4
    if (now - Math.max(this.#progressAt, route.openedAt) > RESPONSE_TIMEOUT) {
      this.#releaseRoute(new PulseError('timeout', `no answer in ${RESPONSE_TIMEOUT / SECOND} s`, 'unknown'))
      return 0
    }
    if (this.#awaitsTime(route.open)) return SECOND / 4
    let freeSlots = this.#isThrottled ? 1 : route.open.window
    for (const [sequence, pending] of this.#pending) {
      if (pending.sentOver === route && pending.isQueued) continue
      if (freeSlots-- === 0) break
      if (pending.sentOver !== route) this.#sendBatch(sequence, pending, route, route.open)
    }
    return SECOND / 4
  }

  /**
   * Whether sending must wait for central's time. The time is requested once, before the first item that
   * depends on it is sent.
   */
  #awaitsTime(open: Connection): boolean {
    if (
      this.#centralTime === 'unasked' &&
      [...this.#pending.values()].some(({ items }) => items.some(needsTime))
    ) {
      this.#centralTime = 'awaited'
      const proceed = (): void => {
        this.#centralTime = 'asked'
        this.#job.wake()
      }
      syncClock(open, this.init).then(proceed, proceed)
    }
    return this.#centralTime === 'awaited'
  }

  #openRoute(): Route {
    const { central, key, channel } = this.init
    const route: Route = { ...central.lease(), openedAt: 0 }
    const inspect = (open: Connection): void => {
      const { services, channels } = open.registry
      if (!services.some((service) => service.key === key.publicKey)) {
        const message = `the registry does not list ${key.publicKey} as a service key`
        this.#giveUp(new PulseError('unknown_key', message))
      } else if (!channels[channel]) {
        const message = `the network has no channel ${channel}, only ${Object.keys(channels).join(', ')}`
        this.#giveUp(new PulseError('unknown_channel', message))
      }
      Object.assign(route, { open, openedAt: performance.now() })
      this.#job.wake()
    }
    route.connection.then(inspect, (error) => this.#abandon(route, error))
    return route
  }

  /** Sends a batch. Every attempt validates and signs it again, under the current contract and keys. */
  #sendBatch(sequence: number, pending: PendingBatch, route: Route, open: Connection): void {
    const { network, channel, key, central, clock, until, terms } = this.init
    const contract = pending.items.every(isRevocation) ? undefined : open.contract
    if (contract instanceof PulseError) throw contract
    const [lowest = sequence] = this.#unreceipted
    const stream = { id: this.#id, sequence, lowest }
    // Central corrects the times of a fast clock, if the batch shows how fast that is.
    const now = Math.max(clock(), central.now())
    const header = {
      network,
      channel,
      contract_id: contract?.id ?? null,
      signed_at: instant(now),
      stream,
    }
    const waited = clock() - pending.givenAt
    const checkedItems = pending.items.map((item, index) => {
      const rejection =
        pending.premature.get(index) ?? (until === 'queued' ? rejectIfFuture(item, now) : undefined)
      if (!rejection)
        return checkItem(waited > SIGNING_SLACK ? dated(item, now - waited, terms()) : item, terms())
      pending.premature.set(index, rejection)
      const revocation = revocationIn(item)
      return revocation ? { item: revocation } : rejection
    })
    const attempt = new AbortController()
    Object.assign(pending, { checkedItems, sentOver: route, attempt })
    sendBatch(open, { key, lane: this.#id, sequence, header, checkedItems }, attempt.signal, () =>
      this.#onQueued(sequence),
    )
      .then((receipt) => this.#onReceipt(sequence, receipt))
      .catch((error) =>
        error instanceof BackpressureError
          ? this.#slowDown(pending, route, error)
          : this.#abandon(route, error),
      )
  }

  #onQueued(sequence: number): void {
    const pending = this.#pending.get(sequence)
    if (!pending || pending.isQueued) return
    pending.isQueued = true
    this.#progressAt = performance.now()
    this.#lastError = undefined
    if (this.init.until === 'queued') this.#settle(sequence, withoutReceipt(pending))
    this.#job.wake()
  }

  #onReceipt(sequence: number, receipt: Outcome): void {
    if (receipt.status === 'resend') {
      // This batch is queued at a relay, which also holds the earlier batches and will deliver them
      // eventually.
      if (!this.#pending.has(sequence)) return
      throw new PulseError('resend', `central is waiting for batch ${receipt.resend_from}`, 'unknown')
    }
    if (receipt.status !== 'processed') {
      // If the contract was retired while the batch was in flight, the batch is validated again and retried.
      const isFinal = receipt.status === 'refused' && receipt.reason !== 'contract_retired'
      const error = new PulseError(remoteCode(receipt.reason), receipt.message, isFinal ? 'no' : 'unknown')
      if (isFinal) this.#giveUp(error)
      throw error
    }
    this.#unreceipted.delete(sequence)
    this.#settle(sequence, receipt.results)
    this.#job.wake()
  }

  #settle(sequence: number, deliveries: Delivery[]): void {
    const pending = this.#pending.get(sequence)
    pending?.settle(deliveries.map((delivery, index) => pending.premature.get(index) ?? delivery))
    this.#pending.delete(sequence)
    this.#progressAt = performance.now()
    // Throttling ends once a batch has succeeded at its first attempt.
    if (this.#backoff.failures === 0) this.#isThrottled = false
    this.#backoff.failures = 0
  }

  /**
   * Throttles the stream. The connection is kept, because the receipts for accepted batches will still arrive
   * on it.
   */
  #slowDown(pending: PendingBatch, route: Route, error: BackpressureError): void {
    if (route !== this.#route) return
    pending.sentOver = undefined
    this.#isThrottled = true
    this.#backOff(error)
  }

  /**
   * After any failure of a relay or of the network, the stream takes another route and sends the same batches
   * again.
   */
  #abandon(route: Route | undefined, error: unknown): void {
    if (route !== this.#route) return
    this.#releaseRoute(error)
    this.#backOff(error)
  }

  #backOff(error: unknown): void {
    this.#lastError = error
    this.#backoff.fail()
    this.#job.wake()
  }

  #releaseRoute(failure?: unknown): void {
    this.#route?.release(failure)
    this.#route = undefined
    for (const { attempt } of this.#pending.values()) attempt?.abort()
  }

  #timeout(): PulseError {
    const cause = this.#lastError ? messageOf(this.#lastError) : 'no receipt came from central'
    const message = `gave up after ${this.init.patience / SECOND} s without progress: ${cause}`
    return new PulseError('timeout', message, 'unknown')
  }

  #giveUp(error: PulseError): void {
    this.failure ??= error
    this.#releaseRoute()
    for (const pending of this.#pending.values()) pending.settle(withoutReceipt(pending))
    this.#pending.clear()
    this.init.stopping.removeEventListener('abort', this.close)
    void this.#job.stop()
  }
}
