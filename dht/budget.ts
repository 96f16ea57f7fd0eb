import type { Stream } from '@libp2p/interface'
import { PulseError } from '../protocols/errors.ts'
import { type ByteStream, KIB, MIB } from '../protocols/exchanges/wire.ts'

export const MAX_BYTES_IN_FLIGHT = 64 * MIB
/** Heads and a few records fit in this, so a halt gets through however full the budget is. */
export const EXEMPT_BYTES = 16 * KIB

/** Bounds what unfinished exchanges hold between them. The oldest go first: an honest one ends soon. */
export class Budget {
  readonly #charged = new Map<ByteStream, number>()
  #total = 0

  /**
   * Gives `use` a view of the stream that counts its bytes until `use` ends: all of them, both ways, or for a
   * stream that stays open only those of the frame that is coming in.
   */
  async spend<T>(
    stream: ByteStream,
    use: (counted: ByteStream) => Promise<T>,
    counts: 'all' | 'frame' = 'all',
  ): Promise<T> {
    const { count, reset, end } = this.#open(stream)
    try {
      return await use({
        async *[Symbol.asyncIterator]() {
          for await (const chunk of stream) {
            count(chunk)
            yield chunk
          }
        },
        send(data) {
          if (counts === 'all') count(data)
          return stream.send(data)
        },
        ...(counts === 'frame' && { onFrame: reset }),
        onDrain: () => stream.onDrain(),
        close: () => stream.close(),
        abort: (error) => stream.abort(error),
      })
    } finally {
      end()
    }
  }

  /** Counts what comes in on a stream that a library has begun to read, until it closes. */
  watch(stream: Stream): void {
    const { count, end } = this.#open(stream)
    stream.addEventListener('message', ({ data }) => count(data))
    stream.addEventListener('close', end)
  }

  #open(stream: ByteStream) {
    let [size, isOver] = [0, false]
    return {
      count: ({ byteLength }: { byteLength: number }): void => {
        size += byteLength
        if (size > EXEMPT_BYTES && !isOver) isOver = !this.#charge(stream, size)
      },
      reset: (): void => {
        size = 0
        this.#release(stream)
      },
      end: (): void => {
        isOver = true
        this.#release(stream)
      },
    }
  }

  /** Returns whether the stream survived. */
  #charge(stream: ByteStream, size: number): boolean {
    this.#total += size - (this.#charged.get(stream) ?? 0)
    this.#charged.set(stream, size)
    for (const oldest of this.#charged.keys()) {
      if (this.#total <= MAX_BYTES_IN_FLIGHT) break
      this.#release(oldest)
      oldest.abort(new PulseError('busy', 'too much is in flight', 'unknown'))
    }
    return this.#charged.has(stream)
  }

  #release(stream: ByteStream): void {
    this.#total -= this.#charged.get(stream) ?? 0
    this.#charged.delete(stream)
  }
}
