import { SECOND } from '../time.ts'
import { Backoff } from './backoff.ts'

/** One run of a job. It returns the delay before the next run, or undefined to wait until the job is woken. */
export type JobRun = (signal: AbortSignal) => Promise<number | undefined>

const LONGEST_TIMER = 2 ** 31 - 1

/** Background work that never overlaps itself. Any number of wakes during a run cause one more run. */
export class Job {
  readonly #stopping = new AbortController()
  // A job may be woken thousands of times a second, and aborting a signal costs a stack trace each time.
  #isWoken = false
  #endRest: (() => void) | undefined
  #running: Promise<void> | undefined

  /** A run that throws is retried, at most `maxBackoff` later. */
  constructor(
    private readonly pass: JobRun,
    private readonly onError: (error: unknown) => void,
    private readonly maxBackoff: number = 5 * SECOND,
  ) {}

  /** Starts a run as soon as possible. The first call starts the job. */
  wake(): void {
    this.#interrupt()
    this.#running ??= this.#run()
  }

  async stop(): Promise<void> {
    this.#stopping.abort()
    this.#interrupt()
    await this.#running
  }

  #interrupt(): void {
    this.#isWoken = true
    this.#endRest?.()
  }

  async #rest(milliseconds: number): Promise<void> {
    if (this.#isWoken) return
    let timer: ReturnType<typeof setTimeout> | undefined
    await new Promise<void>((resolve) => {
      this.#endRest = resolve
      timer = setTimeout(resolve, milliseconds)
    })
    clearTimeout(timer)
  }

  async #run(): Promise<void> {
    const { signal } = this.#stopping
    // The first run must not begin inside `wake`, before `#running` is set.
    await Promise.resolve()
    const backoff = new Backoff(this.maxBackoff)
    while (!signal.aborted) {
      this.#isWoken = false
      let rest: number
      try {
        rest = (await this.pass(signal)) ?? LONGEST_TIMER
        backoff.reset()
      } catch (error) {
        if (!signal.aborted) this.onError(error)
        // A wake may have cut the last wait short, and this failure must still lengthen the next.
        backoff.skip()
        backoff.fail()
        rest = backoff.remaining
      }
      await this.#rest(rest)
    }
  }
}
