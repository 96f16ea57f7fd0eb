import type { Pool } from 'tarn'
import type { Bundle } from '../../../contracts/bundle.ts'
import type { Progress } from '../../../protocols/admin/operation.ts'
import { messageOf, PulseError } from '../../../protocols/errors.ts'
import { untilAborted } from '../../../protocols/runtime/deadline.ts'
import type { Log } from '../../../protocols/runtime/log.ts'
import { SECOND } from '../../../protocols/time.ts'
import type { Database } from '../db/database.ts'
import { commits } from '../db/schema.ts'
import { Attempt } from './attempt.ts'
import { erasureStamp, type SnapshotSource, type Task } from './messages.ts'
import type { Question, StreamedQuestion } from './question.ts'
import { type QuestionThread, startThread, threadPool } from './threads.ts'

/** After this many restarts, a question is starved, and an aggregate overdue. One erasure may cause two. */
const MAX_RESTARTS = 6
const ERASURE_POLL = SECOND
/**
 * An open snapshot makes SQLite's log grow and keeps PostgreSQL from vacuuming, so it waits no longer than this
 * in all for a slow consumer.
 */
const CONSUMER_PATIENCE = 30 * SECOND

export interface QuestionsInit {
  database: Database
  /** Where `database` is, and the URL of its read replica if it has one. */
  location: { url: string | undefined; file: string; replica?: string | undefined }
  log: Log
  startThread?: (() => QuestionThread) | undefined
}

export interface AskOptions {
  signal?: AbortSignal | undefined
  onProgress?: ((progress: Progress) => void) | undefined
}

type Request = Pick<Task, 'name' | 'input' | 'bundles' | 'last' | 'isStarved'>

const isBundle = (value: unknown): value is Bundle => Object(value).artifacts instanceof Map

/** A compiled bundle holds functions, so it crosses to the thread as its bytes. */
function requestOf(name: string, given: object): Request {
  const request = {
    name,
    input: {} as Record<string, unknown>,
    bundles: {} as Task['bundles'],
    last: undefined,
    isStarved: false,
  }
  for (const [field, value] of Object.entries(given)) {
    if (isBundle(value)) request.bundles[field] = { id: value.id, artifacts: value.artifacts }
    else request.input[field] = value
  }
  return request
}

/**
 * Answers questions on other threads, each from a read-only snapshot, so that none holds up ingest. Nothing is handed
 * over from a snapshot that is older than an erasure: the question is run again instead.
 */
export class Questions {
  readonly #threads: Pool<QuestionThread>
  readonly #urgentThreads: Pool<QuestionThread>
  readonly #running = new Set<Attempt>()
  readonly #interruptions = new Set<Promise<unknown>>()
  /** One for each question that has been asked and not yet answered. */
  readonly #open = new Set<AbortController>()
  #stopped: PulseError | undefined

  constructor(private readonly init: QuestionsInit) {
    this.#threads = threadPool(init.startThread ?? startThread)
    this.#urgentThreads = threadPool(init.startThread ?? startThread)
  }

  async ask<Input extends object, Answer>(
    question: Question<Input, Answer>,
    input: NoInfer<Input>,
    options?: AskOptions,
  ): Promise<Answer> {
    for await (const answer of this.stream(question, input, options)) return answer
    throw new Error(`the question "${question.name}" ended without an answer`)
  }

  /** Yields the pieces of an answer, no faster than they are taken. Leaving the loop cancels the question. */
  async *stream<Input extends object, Piece>(
    question: StreamedQuestion<Input, Piece>,
    input: NoInfer<Input>,
    { signal, onProgress }: AskOptions = {},
  ): AsyncGenerator<Piece, void> {
    signal?.throwIfAborted()
    if (this.#stopped) throw this.#stopped
    const controller = new AbortController()
    const cancel = (): void => controller.abort(signal?.reason)
    signal?.addEventListener('abort', cancel)
    this.#open.add(controller)
    try {
      yield* this.#attempts(question, requestOf(question.name, input), controller.signal, onProgress)
    } finally {
      this.#open.delete(controller)
      signal?.removeEventListener('abort', cancel)
    }
  }

  /** Purges the database, once no answer is still to come from a snapshot that is older than an erasure. */
  async purge(): Promise<void> {
    await this.#overdueEnded()
    await this.init.database.purge((step) => this.interrupt(step))
  }

  /**
   * Runs `work` while no snapshot is open, as a purge of SQLite's files needs. The questions that were running start
   * again afterwards.
   */
  async interrupt<T>(work: () => Promise<T>): Promise<T> {
    // This may take minutes, so the other questions are not held back yet.
    await this.#overdueEnded()
    const { promise, resolve } = Promise.withResolvers<void>()
    this.#interruptions.add(promise)
    try {
      const running = [...this.#running]
      for (const attempt of running) if (!attempt.isOverdue) attempt.stop()
      await Promise.all(running.map(({ ended }) => ended))
      return await work()
    } finally {
      this.#interruptions.delete(promise)
      resolve()
    }
  }

  /** Cancels every question, and resolves once no snapshot is open. */
  async stop(): Promise<void> {
    this.#stopped = new PulseError('stopping', 'central is stopping; ask again later', 'unknown')
    for (const controller of this.#open) controller.abort(this.#stopped)
    await Promise.all([this.#threads.destroy(), this.#urgentThreads.destroy()])
  }

  #overdueEnded(): Promise<unknown> {
    return Promise.all([...this.#running].filter(({ isOverdue }) => isOverdue).map(({ ended }) => ended))
  }

  async *#attempts<Piece>(
    question: StreamedQuestion<never, Piece>,
    request: Request,
    signal: AbortSignal,
    onProgress: AskOptions['onProgress'],
  ): AsyncGenerator<Piece, void> {
    let replica = question.needsPrimary ? undefined : this.init.location.replica
    for (let restarts = 0; ; restarts++) {
      request.isStarved = restarts >= MAX_RESTARTS
      const isOverdue = request.isStarved && question.isAggregate === true
      const attempt = await this.#begin(
        question.isUrgent ? this.#urgentThreads : this.#threads,
        request,
        replica,
        isOverdue,
        signal,
      )
      let patience = CONSUMER_PATIENCE
      let timer: NodeJS.Timeout | undefined
      try {
        for await (const piece of attempt.pieces(onProgress)) {
          if (await this.#isOutdated(attempt)) throw new Error('someone has been erased')
          signal.throwIfAborted()
          request.last = piece
          const handedAt = performance.now()
          timer = setTimeout(() => attempt.stop(), Math.max(0, patience))
          yield piece as Piece
          clearTimeout(timer)
          patience -= performance.now() - handedAt
        }
        return
      } catch (error) {
        signal.throwIfAborted()
        if (attempt.isStopped) continue
        if (!replica || error instanceof PulseError) throw error
        this.init.log.warn({ error: messageOf(error) }, 'cannot use the read replica; asking the primary')
        replica = undefined
      } finally {
        clearTimeout(timer)
        attempt.stop()
        await attempt.ended
      }
    }
  }

  async #begin(
    threads: Pool<QuestionThread>,
    request: Request,
    replica: string | undefined,
    isOverdue: boolean,
    signal: AbortSignal,
  ): Promise<Attempt> {
    signal.throwIfAborted()
    const acquiring = threads.acquire().promise
    const release = (): void =>
      void acquiring.then(
        (thread) => threads.release(thread),
        () => {},
      )
    let attempt: Attempt
    try {
      const thread = await untilAborted(acquiring, signal)
      const source = await untilAborted(this.#sourceOf(replica), signal)
      while (this.#interruptions.size > 0) await untilAborted(Promise.all(this.#interruptions), signal)
      signal.throwIfAborted()
      attempt = new Attempt(thread, { ...request, source }, isOverdue)
    } catch (error) {
      release()
      throw error
    }
    const stop = (): void => attempt.stop()
    signal.addEventListener('abort', stop)
    // An error here shows again in the check that precedes the next piece.
    const poll = setInterval(() => this.#isOutdated(attempt).catch(() => {}), ERASURE_POLL)
    this.#running.add(attempt)
    void attempt.ended.then(() => {
      this.#running.delete(attempt)
      clearInterval(poll)
      signal.removeEventListener('abort', stop)
      release()
    })
    return attempt
  }

  async #sourceOf(replica: string | undefined): Promise<SnapshotSource> {
    const { database, location } = this.init
    const { url, file } = location
    if (!replica) return { url, file }
    const counts = await database.transaction((tx) =>
      tx.on(commits).selectFrom('commits').selectAll().execute(),
    )
    return { url: replica, file, commits: counts }
  }

  /** Stops an attempt if someone has been erased since its snapshot, and says whether that is so. */
  async #isOutdated(attempt: Attempt): Promise<boolean> {
    if (attempt.isOverdue || attempt.erasures === undefined) return false
    const isOutdated = attempt.erasures !== (await this.init.database.transaction(erasureStamp))
    if (isOutdated) attempt.stop()
    return isOutdated
  }
}
