import { Worker } from 'node:worker_threads'
import { Pool } from 'tarn'
import { packageFile } from '../../../daemon/package.ts'
import { DAY, MINUTE } from '../../../protocols/time.ts'
import type { Task } from './messages.ts'

/** A training and an export may each take minutes, and should leave room for a third question. */
const MAX_THREADS = 3
/** With a limit this low, V8 also collects garbage sooner. */
const HEAP_MB = 768
const YOUNG_MB = 24

export interface QuestionThread {
  begin(task: Task): void
  readonly hasEnded: boolean
  /** Why the thread ended, if it did so by itself. */
  readonly error?: Error | undefined
  end(): Promise<unknown>
}

/** A thread cannot run TypeScript, so it runs one of the built programs. */
export function startThread(): QuestionThread {
  const worker = new Worker(packageFile('dist/cli/question-thread.js'), {
    execArgv: [],
    resourceLimits: { maxOldGenerationSizeMb: HEAP_MB, maxYoungGenerationSizeMb: YOUNG_MB },
  })
  const thread = {
    begin: (task: Task) => worker.postMessage(task, [task.port]),
    hasEnded: false,
    error: undefined as Error | undefined,
    end: () => worker.terminate(),
  }
  worker.on('error', (error) => Object.assign(thread, { error, hasEnded: true }))
  return thread
}

/** Threads are started when they are needed, and give their memory back after a minute without work. */
export function threadPool(start: () => QuestionThread): Pool<QuestionThread> {
  return new Pool({
    min: 0,
    max: MAX_THREADS,
    create: async () => start(),
    validate: (thread) => !thread.hasEnded,
    destroy: (thread) => thread.end(),
    idleTimeoutMillis: MINUTE,
    acquireTimeoutMillis: DAY,
    propagateCreateError: true,
  })
}
