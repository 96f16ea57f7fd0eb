import type { Bundle } from '../../contracts/bundle.ts'
import type { Fit } from '../../contracts/models/artifact.ts'
import type { Id } from '../../protocols/canonical.ts'
import { PulseError } from '../../protocols/errors.ts'
import type { Artifacts } from '../../protocols/manifest.ts'
import { Threads } from '../threads.ts'
import type { Drift } from './learning/drift.ts'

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

/** Trains, and measures drift, on a thread with its own connection. */
export class Trainer {
  readonly #threads = new Threads<Task, Message>('training-thread.js')

  constructor(private readonly location: Location) {}

  run<Work extends keyof Results>(
    work: Work,
    { bundle, key, seed, now, signal, onProgress }: Order,
  ): Promise<Results[Work]> {
    const task = { ...this.location, work, bundleId: bundle.id, artifacts: bundle.artifacts, key, seed, now }
    return this.#threads.run(task, signal, (message) => {
      if (message.kind === 'result') return message.result as Results[Work]
      if (message.kind === 'refusal') throw new PulseError(message.code, message.message)
      onProgress?.(message)
      return undefined
    })
  }

  idle(): Promise<unknown> {
    return this.#threads.idle()
  }
}
