import { Uint8ArrayList } from 'uint8arraylist'
import type { ByteStream } from '../../protocols/exchanges/wire.ts'

/**
 * Sends all that is written in one turn of the event loop as one message. Batches are stored and answered in
 * groups, and each message costs an encryption and a system call at both ends.
 */
export function coalescing(stream: ByteStream): ByteStream {
  let unsent: Uint8ArrayList | undefined
  let needsDrain = false
  const flush = (): void => {
    const data = unsent
    unsent = undefined
    try {
      if (data) needsDrain = !stream.send(data)
    } catch (error) {
      stream.abort(error as Error)
    }
  }
  return {
    [Symbol.asyncIterator]: () => stream[Symbol.asyncIterator](),
    onFrame: () => stream.onFrame?.(),
    send(data) {
      if (!unsent) setImmediate(flush)
      unsent ??= new Uint8ArrayList()
      unsent.append(data)
      return !needsDrain
    },
    onDrain: () => stream.onDrain(),
    close() {
      flush()
      return stream.close()
    },
    abort: (error) => stream.abort(error),
  }
}
