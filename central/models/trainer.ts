import { on } from 'node:events'
import { Worker } from 'node:worker_threads'
import type { Bundle } from '../../contracts/bundle.ts'
import type { Fit } from '../../contracts/models/artifact.ts'
import { packageFile } from '../../daemon/package.ts'
import type { Id } from '../../protocols/canonical.ts'
import { PulseError } from '../../protocols/errors.ts'
import type { Artifacts } from '../../protocols/manifest.ts'
import type { Drift } from './learning/drift.ts'

// A thread cannot run TypeScript, so it is always the built file.
const WORKER = packageFile('dist/cli/training-thread.js')

export interface Results {
  train: Fit
  drift: Drift
}

export interface Progress {
  kind: 'progress'
  phase: 'reading' | 'fitting'
  done: number
  total: number
}

export type Message =
  | Progress
  | { kind: 'result'; result: Results[keyof Results] }
  | { kind: 'refusal'; code: string; message: string }

/** Where central's database is. */
interface Location {
  url: string | undefined
  file: string
}

export interface Task extends Location {
  work: keyof Results
  bundleId: Id
  artifacts: Artifacts
  key: string
  seed: number
  now: number
}

export interface Order {
  bundle: Bundle
  key: string
  seed: number
  now: number
  signal: AbortSignal
  onProgress?(progress: Progress): void
}

/** Runs one task at a time, each on a thread with its own connection, so that ingest keeps its core and its pace. */
export class Trainer {
  #last: Promise<unknown> = Promise.resolve()

  constructor(private readonly location: Location) {}

  run<Work extends keyof Results>(work: Work, order: Order): Promise<Results[Work]> {
    const result = this.#last.then(() => this.#run(work, order))
    this.#last = result.catch(() => {})
    return result as Promise<Results[Work]>
  }

  idle(): Promise<unknown> {
    return this.#last
  }

  async #run(work: keyof Results, { bundle, key, seed, now, signal, onProgress }: Order): Promise<unknown> {
    signal.throwIfAborted()
    const workerData: Task = {
      ...this.location,
      work,
      bundleId: bundle.id,
      artifacts: bundle.artifacts,
      key,
      seed,
      now,
    }
    const worker = new Worker(WORKER, { workerData, execArgv: [] })
    try {
      for await (const [message] of on(worker, 'message', { signal, close: ['exit'] }) as AsyncIterable<
        [Message]
      >) {
        if (message.kind === 'result') return message.result
        if (message.kind === 'refusal') throw new PulseError(message.code, message.message)
        onProgress?.(message)
      }
      throw new Error('the training thread ended without a result')
    } finally {
      await worker.terminate()
    }
  }
}
