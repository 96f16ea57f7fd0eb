import type { Stream } from '@libp2p/interface'
import { within } from '../../dht/deadline.ts'
import { PulseError } from '../../protocols/errors.ts'
import { type Call, MAX_REPLY_BYTES, serveLine } from '../../protocols/exchanges/calls.ts'
import { KIB, MIB } from '../../protocols/exchanges/wire.ts'
import { SECOND } from '../../protocols/time.ts'

/** Longer than central holds a poll. */
const CALL_TIMEOUT = 90 * SECOND
/** What an open call is charged on top of its size. */
const OVERHEAD = 4 * KIB

/** In bytes of open calls. A poll costs under 5 KiB. */
export interface CallLimits {
  eachPeer: number
  inAll: number
}

/** Room for about 200 polls from one peer and 25,000 in all; central's peers are whole edges. */
export const CALL_LIMITS = {
  edge: { eachPeer: MIB, inAll: 128 * MIB },
  central: { eachPeer: 128 * MIB, inAll: 512 * MIB },
} satisfies Record<string, CallLimits>

/** Serves call streams, within limits. It keeps nothing of a call but its size, and logs nothing. */
export class Switchboard {
  readonly #byPeer = new Map<string, number>()
  #total = 0
  #open = 0

  constructor(
    private readonly answer: Call,
    private readonly limits: CallLimits,
  ) {}

  get open(): number {
    return this.#open
  }

  serve(stream: Stream, peer: string): Promise<void> {
    // Replies pile up for a peer that asks and does not read.
    stream.maxWriteBufferLength = MAX_REPLY_BYTES + this.limits.eachPeer
    return serveLine(stream, async (call, signal) => {
      const size = call.sealed.length + OVERHEAD
      if (
        (this.#byPeer.get(peer) ?? 0) + size > this.limits.eachPeer ||
        this.#total + size > this.limits.inAll
      )
        throw new PulseError('too_many_calls', 'too many calls are open', 'unknown')
      this.#charge(peer, size, 1)
      try {
        return await within(CALL_TIMEOUT, signal, (limited) => this.answer(call, limited))
      } finally {
        this.#charge(peer, size, -1)
      }
    })
  }

  #charge(peer: string, size: number, sign: 1 | -1): void {
    const used = (this.#byPeer.get(peer) ?? 0) + sign * size
    if (used > 0) this.#byPeer.set(peer, used)
    else this.#byPeer.delete(peer)
    this.#total += sign * size
    this.#open += sign
  }
}
