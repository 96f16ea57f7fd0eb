import { on, once } from 'node:events'
import { setImmediate } from 'node:timers/promises'
import { MessageChannel } from 'node:worker_threads'
import type { Progress } from '../../../protocols/admin/operation.ts'
import { PulseError } from '../../../protocols/errors.ts'
import type { Reply, Task } from './messages.ts'
import type { QuestionThread } from './threads.ts'

/** One run of a question on one snapshot, as the main thread sees it. */
export class Attempt {
  /** Resolves once the snapshot is closed and the thread is free. */
  readonly ended: Promise<unknown>
  /** The `erasureStamp` of the snapshot. */
  erasures: string | undefined
  readonly #channel = new MessageChannel()
  readonly #stop = new Int32Array(new SharedArrayBuffer(4))
  readonly #replies = on(this.#channel.port1, 'message', { close: ['close'] }) as AsyncIterable<[Reply]>

  constructor(
    private readonly thread: QuestionThread,
    task: Omit<Task, 'stop' | 'port'>,
    /** An overdue attempt is left to finish, whoever is erased meanwhile. */
    readonly isOverdue: boolean,
  ) {
    // A port that nobody listens to never gets past an unread message, and so would never close.
    this.#channel.port1.on('message', () => {})
    this.ended = once(this.#channel.port1, 'close')
    try {
      thread.begin({ ...task, stop: this.#stop, port: this.#channel.port2 })
    } catch (error) {
      this.#channel.port1.close()
      throw error
    }
  }

  get isStopped(): boolean {
    return Atomics.load(this.#stop, 0) === 1
  }

  stop(): void {
    Atomics.store(this.#stop, 0, 1)
    this.#channel.port1.postMessage(null)
  }

  /** Yields the pieces. The thread works at most one piece ahead. It throws if the attempt is stopped early. */
  async *pieces(onProgress?: (progress: Progress) => void): AsyncGenerator<unknown, void> {
    for await (const [reply] of this.#replies) {
      if (reply.kind === 'end') return
      if (reply.kind === 'begun') this.erasures = reply.erasures
      else if (reply.kind === 'progress') onProgress?.(reply.progress)
      else if (reply.kind === 'failure')
        throw reply.code ? new PulseError(reply.code, reply.message, reply.answer) : new Error(reply.message)
      else {
        this.#channel.port1.postMessage(null)
        yield reply.piece
      }
    }
    await setImmediate()
    throw new Error(`the thread of a question ended: ${this.thread.error?.message ?? 'it gave no reason'}`)
  }
}
