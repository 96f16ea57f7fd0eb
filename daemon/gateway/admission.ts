import type { FastifyRequest } from 'fastify'
import { addressGroupOf } from '../../dht/limits/address-groups.ts'
import { KIB, MIB } from '../../protocols/bytes.ts'
import { PulseError } from '../../protocols/errors.ts'
import { RateLimiter } from '../../protocols/runtime/rate-limiter.ts'
import { SECOND } from '../../protocols/time.ts'
import type { Problem } from '../role.ts'
import type { GatewayConfig } from './config.ts'
import type { GatewayQueue } from './queue.ts'

const MAX_ADDRESSES = 100_000
/** The most that may wait in memory for a slow disk. */
const MAX_UNWRITTEN_BYTES = 32 * MIB
const RETRY_WHEN_FULL = 30 * SECOND

/** Asks a sender to come back later. Segment's clients keep their messages on a 429, and wait as long as they are told. */
export class TryLater extends PulseError {
  constructor(
    code: 'rate_limited' | 'queue_full' | 'busy',
    message: string,
    readonly delay: number,
  ) {
    super(code, `${message}; try again in ${Math.ceil(delay / SECOND)} s`, 'unknown')
  }
}

const addressOf = ({ ip }: FastifyRequest): string => addressGroupOf(ip, () => false) ?? ip

/** Decides whether the gateway has room for a request. */
export class Admission {
  readonly #limiter = new RateLimiter(() => performance.now(), MAX_ADDRESSES)

  constructor(
    private readonly config: GatewayConfig,
    private readonly queue: GatewayQueue,
    /** Says why the node takes nothing new, if so. */
    private readonly obstacle: () => Problem | undefined,
  ) {}

  get problem(): Problem | undefined {
    const message = "the gateway's queue is full, and senders are told to try later"
    return this.queue.bytes >= this.config.queue_mib * MIB ? { code: 'queue_full', message } : undefined
  }

  /** Throws if the request must wait. Public keys get half of the queue, so that they cannot crowd a backend out. */
  check(request: FastifyRequest, isPublic: boolean): void {
    const { queue, config } = this
    const obstacle = this.obstacle()
    if (obstacle)
      throw new PulseError(
        obstacle.code,
        'this gateway takes nothing at the moment; try again later',
        'unknown',
      )
    if (queue.bytes >= (config.queue_mib * MIB) / (isPublic ? 2 : 1))
      throw new TryLater('queue_full', "the gateway's queue is full", RETRY_WHEN_FULL)
    if (queue.unwritten >= MAX_UNWRITTEN_BYTES / (isPublic ? 2 : 1))
      throw new TryLater('busy', "the gateway's disk is behind", SECOND)
    const delay = isPublic ? this.#limiter.delay(addressOf(request), config.public_per_minute) : 0
    if (delay > 0) throw new TryLater('rate_limited', 'this address has sent too many messages', delay)
  }

  /** Counts a public key's request against its address. Every KB counts as a message, if that is more. */
  charge(request: FastifyRequest, messages: number, bytes: number): void {
    this.#limiter.consume(
      addressOf(request),
      this.config.public_per_minute,
      Math.max(1, messages, bytes / KIB),
    )
  }
}
