import { randomBytes } from '@noble/hashes/utils.js'
import { Job } from '../dht/job.ts'
import { toHex } from '../protocols/bytes.ts'
import type { SigningKey } from '../protocols/crypto/keys.ts'
import { messageOf, PulseError } from '../protocols/errors.ts'
import type { Answer } from '../protocols/exchanges/delivery.ts'
import type { ServiceItem } from '../protocols/telemetry/batch.ts'
import type { ItemResult } from '../protocols/telemetry/receipt.ts'
import { backoff, type Clock, SECOND } from '../protocols/time.ts'
import { type Packed, pack } from './packing.ts'
import type { FindRoute, Route } from './route.ts'
import { SLOW_DOWN } from './sealed.ts'

/** With batches out and no news for this long, the route is given up for another. */
const SILENCE = 10 * SECOND
const MAX_RETRY_DELAY = 2 * SECOND

/** How an item ended: with a result, on a relay's disk, or with the sender still holding it. */
export type Delivery = ItemResult | 'queued' | 'unsent'

export interface SenderInit {
  key: SigningKey
  findRoute: FindRoute
  clock: Clock
  /** What is enough to let go of a batch. Only a receipt is proof; `queued` is a relay's word. */
  until: 'receipt' | 'queued'
  /** How long to go on trying while no batch gets anywhere. */
  patience: number
}

interface Held {
  items: ServiceItem[]
  sentOver?: Route
  /** The results that packing gave, which stand whatever becomes of the rest. */
  settled?: Packed['settled']
  isQueued: boolean
  settle(deliveries: Delivery[]): void
}

function withoutReceipt({ items, settled, isQueued }: Held): Delivery[] {
  return items.map((_, index) => settled?.[index] ?? (isQueued ? 'queued' : 'unsent'))
}

/** Sends one ordered stream of batches, and holds each until central has answered for it. */
export class Sender {
  /** Why the sender gave up, once it has. */
  failure: PulseError | undefined
  readonly #id = toHex(randomBytes(16))
  readonly #held = new Map<number, Held>()
  /** In ascending order. It also has those that were let go as `queued`, which central must wait for. */
  readonly #unreceipted = new Set<number>()
  readonly #job = new Job(
    () => this.#pass(),
    (error) => this.#abandon(this.#route, error),
    0,
  )
  #sequence = 0
  #route: Route | undefined
  #attempts = 0
  #failures = 0
  #lastError: unknown
  #retryAt = 0
  /** While a relay asks for less, one batch goes out at a time. */
  #isThrottled = false
  #progressAt = 0
  #routedAt = 0

  constructor(private readonly init: SenderInit) {}

  /** Never rejects. The caller bounds how many batches it has out at once. */
  send(items: ServiceItem[]): Promise<Delivery[]> {
    if (this.failure) return Promise.resolve(items.map(() => 'unsent'))
    if (this.#held.size === 0) this.#progressAt = performance.now()
    const sequence = ++this.#sequence
    this.#unreceipted.add(sequence)
    return new Promise((settle) => {
      this.#held.set(sequence, { items, isQueued: false, settle })
      this.#job.wake()
    })
  }

  /** Settles what is still held as `queued` or `unsent`. */
  async close(): Promise<void> {
    this.#giveUp(new PulseError('closed', 'stopped before everything was delivered', 'unknown'))
    await this.#job.stop()
    this.#route?.link.close()
  }

  async #pass(): Promise<number | undefined> {
    if (this.#held.size === 0) return undefined
    const now = performance.now()
    if (now - this.#progressAt > this.init.patience) return void this.#giveUp()
    if (now < this.#retryAt) return this.#retryAt - now
    if (now - Math.max(this.#progressAt, this.#routedAt) > SILENCE) this.#drop()

    const route = this.#route ?? (await this.#findRoute())
    for (const [sequence, held] of this.#held) {
      if (held.sentOver === route && (held.isQueued || !this.#isThrottled)) continue
      if (held.sentOver === route || performance.now() < this.#retryAt) break
      const [lowest = sequence] = this.#unreceipted
      const stream = { id: this.#id, sequence, lowest }
      const packed = await pack(held.items, { route, key: this.init.key, stream, now: this.init.clock() })
      if (this.#route !== route) return 0
      held.sentOver = route
      held.settled = packed.settled
      route.link
        .deliver(packed.parcel, () => this.#onQueued(sequence))
        .then((answer) => this.#onAnswer(sequence, packed, answer))
        .catch((error: unknown) => this.#abandon(route, error))
      if (this.#isThrottled) break
    }
    return SECOND / 4
  }

  async #findRoute(): Promise<Route> {
    const { key, findRoute } = this.init
    const route = await findRoute(this.#attempts++)
    this.#route = route
    this.#routedAt = performance.now()
    const { services, channels } = route.registry
    if (!services.some((service) => service.key === key.publicKey)) {
      this.#giveUp(
        new PulseError('unknown_key', `the registry does not list ${key.publicKey} as a service key`),
      )
    } else if (!channels[route.channel]) {
      const message = `the network has no channel ${route.channel}, only ${Object.keys(channels).join(', ')}`
      this.#giveUp(new PulseError('unknown_channel', message))
    }
    return route
  }

  #onQueued(sequence: number): void {
    const held = this.#held.get(sequence)
    if (!held || held.isQueued) return
    held.isQueued = true
    if (this.#isThrottled) this.#job.wake()
    this.#progressAt = performance.now()
    this.#lastError = undefined
    if (this.init.until === 'queued') this.#settle(sequence, withoutReceipt(held))
  }

  #onAnswer(sequence: number, packed: Packed, { reply, reason, outcome }: Answer): void {
    if (!reply && SLOW_DOWN.includes(reason ?? '')) {
      this.#slowDown(sequence, reason)
      return
    }
    if (!reply) throw new PulseError(reason ?? outcome, `the peer did not take it: ${reason}`, 'unknown')
    const receipt = packed.readReply(reply)
    if (receipt.status === 'resend') {
      // A relay holds the earlier batches, and will get them there in the end.
      if (!this.#held.has(sequence)) return
      throw new PulseError('resend', `central is waiting for batch ${receipt.resend_from}`, 'unknown')
    }
    if (receipt.status !== 'processed') {
      // A contract that was retired on the way is no fault of the batch: it is validated again.
      const isFinal = receipt.status === 'refused' && receipt.reason !== 'contract_retired'
      const error = new PulseError(receipt.reason, receipt.message, isFinal ? 'no' : 'unknown')
      if (isFinal) this.#giveUp(error)
      throw error
    }
    this.#unreceipted.delete(sequence)
    this.#settle(sequence, receipt.results)
  }

  /** The link stays, since receipts for the batches that were taken are still to come over it. */
  #slowDown(sequence: number, reason: string | null): void {
    const held = this.#held.get(sequence)
    if (held) held.sentOver = undefined
    this.#isThrottled = true
    this.#lastError = new PulseError(`${reason}`, `the peer did not take it: ${reason}`, 'unknown')
    if (performance.now() >= this.#retryAt)
      this.#retryAt = performance.now() + backoff(this.#failures++, MAX_RETRY_DELAY)
    this.#job.wake()
  }

  #settle(sequence: number, deliveries: Delivery[]): void {
    this.#held.get(sequence)?.settle(deliveries)
    this.#held.delete(sequence)
    this.#progressAt = performance.now()
    // It speeds up again once a batch has gone through at the first try.
    if (this.#failures === 0) this.#isThrottled = false
    this.#failures = 0
    this.#job.wake()
  }

  /** Whatever a relay or the network did, the answer is another route and the same batches again. */
  #abandon(route: Route | undefined, error: unknown): void {
    if (route !== this.#route) return
    this.#lastError = error
    this.#retryAt = performance.now() + backoff(this.#failures++, MAX_RETRY_DELAY)
    this.#drop()
    this.#job.wake()
  }

  #drop(): void {
    const route = this.#route
    this.#route = undefined
    route?.link.close()
  }

  #giveUp(error?: PulseError): void {
    const cause = this.#lastError ? messageOf(this.#lastError) : 'no receipt came from central'
    const message = `gave up after ${this.init.patience / SECOND} s without progress: ${cause}`
    this.failure ??= error ?? new PulseError('timeout', message, 'unknown')
    for (const held of this.#held.values()) held.settle(withoutReceipt(held))
    this.#held.clear()
  }
}
