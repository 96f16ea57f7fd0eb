import { within } from '../../dht/deadline.ts'
import type { Sender } from '../../dht/origins.ts'
import { Shares } from '../../dht/shares.ts'
import { KIB, MIB } from '../../protocols/bytes.ts'
import { PulseError } from '../../protocols/errors.ts'
import { type Call, MAX_REPLY_BYTES, type SealedCall, serveLine } from '../../protocols/exchanges/calls.ts'
import type { ByteStream } from '../../protocols/exchanges/wire.ts'
import { SECOND } from '../../protocols/time.ts'

/** Longer than central holds a poll. */
export const CALL_TIMEOUT = 90 * SECOND
/** What an open call is charged on top of its size. */
export const CALL_OVERHEAD = 4 * KIB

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

type Answer = (call: SealedCall, signal: AbortSignal, caller: Sender) => Promise<Uint8Array>

/** Serves call streams, within limits. It keeps nothing of a call but its size, and logs nothing. */
export class Switchboard {
  readonly #byPeer = new Map<string, number>()
  readonly #byOrigin: Shares
  #open = 0

  constructor(
    private readonly answer: Answer,
    private readonly limits: CallLimits,
  ) {
    this.#byOrigin = new Shares(limits.inAll)
  }

  get open(): number {
    return this.#open
  }

  /** Replies pile up for a peer that asks and does not read. */
  get maxUnsent(): number {
    return MAX_REPLY_BYTES + this.limits.eachPeer
  }

  serve(stream: ByteStream, caller: Sender): Promise<void> {
    const { eachPeer } = this.limits
    const answer: Call = async (call, signal) => {
      const size = call.sealed.length + CALL_OVERHEAD
      const fits = (this.#byPeer.get(caller.peer) ?? 0) + size <= eachPeer
      const release = fits && this.#byOrigin.take(caller.origin, size)
      if (!release) throw new PulseError('too_many_calls', 'too many calls are open', 'unknown')
      this.#charge(caller.peer, size, 1)
      try {
        return await within(CALL_TIMEOUT, signal, (limited) => this.answer(call, limited, caller))
      } finally {
        release()
        this.#charge(caller.peer, size, -1)
      }
    }
    // All of a peer's open calls may be answered at once, several times over.
    return serveLine(stream, answer, (4 * eachPeer) / CALL_OVERHEAD)
  }

  #charge(peer: string, size: number, sign: 1 | -1): void {
    const used = (this.#byPeer.get(peer) ?? 0) + sign * size
    if (used > 0) this.#byPeer.set(peer, used)
    else this.#byPeer.delete(peer)
    this.#open += sign
  }
}
