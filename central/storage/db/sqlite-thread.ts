import { Worker } from 'node:worker_threads'
import { packageFile } from '../../../daemon/package.ts'
import { PulseError } from '../../../protocols/errors.ts'
import type { Database } from './database.ts'
import { openSqlite, sqliteOver } from './sqlite.ts'
import type { Method, SqliteLink } from './sqlite-connection.ts'

export type Request = [method: Method, args: unknown[], isAnswered: boolean]

/** An error loses its class and its own fields between threads, so those that callers read are sent as data. */
export type Failure = Pick<PulseError, 'message' | 'code'> & Partial<Pick<PulseError, 'answer'>>
export type Reply = { result: unknown } | { failure: Failure }

/** Requests of about this many bytes are sent at once. A value in a list counts as `VALUE_SIZE`. */
const [WORTH_SENDING, VALUE_SIZE] = [6000, 16]

const errorOf = ({ message, code, answer }: Failure): Error =>
  answer ? new PulseError(code, message, answer) : Object.assign(new Error(message), { code })

/**
 * Opens a SQLite file on a thread of its own. The caller goes on while rows are written, and no statement or
 * commit holds up the event loop.
 */
export async function openSqliteOnThread(file: string): Promise<Database> {
  const worker = new Worker(packageFile('dist/cli/sqlite-thread.js'), {
    workerData: file,
    execArgv: [],
    // Nothing lives long on that thread, so a larger young generation would only take memory.
    resourceLimits: { maxYoungGenerationSizeMb: 6 },
  })
  const waiting: PromiseWithResolvers<never>[] = []
  let ended: Error | undefined
  const nextReply = (): Promise<never> => {
    if (ended) return Promise.reject(ended)
    const reply = Promise.withResolvers<never>()
    waiting.push(reply)
    return reply.promise
  }
  worker.on('message', (replies: Reply[]) => {
    for (const reply of replies) {
      if ('failure' in reply) waiting.shift()?.reject(errorOf(reply.failure))
      else waiting.shift()?.resolve(reply.result as never)
    }
  })
  // The thread's own errors have no listener, and so end the process as they would on the main thread.
  worker.on('exit', () => {
    ended = new Error('the database is closed')
    for (const { reject } of waiting.splice(0)) reject(ended)
  })

  // Waking a thread costs more than a small statement does, so small requests travel together.
  const unsent: Request[] = []
  let size = 0
  const flush = (): void => {
    if (unsent.length > 0) worker.postMessage(unsent.splice(0))
    size = 0
  }
  const send = (request: Request): void => {
    unsent.push(request)
    for (const each of request[1]) size += Array.isArray(each) ? each.length * VALUE_SIZE : `${each}`.length
    if (size >= WORTH_SENDING) flush()
  }
  const link: SqliteLink = {
    post: (method, ...args) => send([method, args, false]),
    call(method, ...args) {
      send([method, args, true])
      process.nextTick(flush)
      return nextReply()
    },
  }
  await nextReply()
  return sqliteOver(file, link, openSqlite(file, true))
}
