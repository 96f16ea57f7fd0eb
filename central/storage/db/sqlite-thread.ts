import { Worker } from 'node:worker_threads'
import { packageFile } from '../../../daemon/package.ts'
import { PulseError } from '../../../protocols/errors.ts'
import type { Database } from './database.ts'
import { sqliteOver } from './sqlite.ts'
import type { Method, SqliteLink } from './sqlite-connection.ts'

export type Request = [method: Method, args: unknown[], isAnswered: boolean]

/** An error loses its class and its own fields between threads, so those that callers read are sent as data. */
export type Failure = Pick<PulseError, 'message' | 'code'> & Partial<Pick<PulseError, 'answer'>>
export type Reply = { result: unknown } | { failure: Failure }

const errorOf = ({ message, code, answer }: Failure): Error =>
  answer ? new PulseError(code, message, answer) : Object.assign(new Error(message), { code })

/**
 * Opens a SQLite file on a thread of its own. The caller goes on while rows are written, and no statement or
 * commit holds up the event loop.
 */
export async function openSqliteOnThread(file: string): Promise<Database> {
  const worker = new Worker(packageFile('dist/cli/sqlite-thread.js'), { workerData: file, execArgv: [] })
  const waiting: PromiseWithResolvers<never>[] = []
  let ended: Error | undefined
  const nextReply = (): Promise<never> => {
    if (ended) return Promise.reject(ended)
    const reply = Promise.withResolvers<never>()
    waiting.push(reply)
    return reply.promise
  }
  worker.on('message', (reply: Reply) => {
    if ('failure' in reply) waiting.shift()?.reject(errorOf(reply.failure))
    else waiting.shift()?.resolve(reply.result as never)
  })
  // The thread's own errors have no listener, and so end the process as they would on the main thread.
  worker.on('exit', () => {
    ended = new Error('the database is closed')
    for (const { reject } of waiting.splice(0)) reject(ended)
  })
  const link: SqliteLink = {
    post: (method, ...args) => worker.postMessage([method, args, false] satisfies Request),
    call(method, ...args) {
      worker.postMessage([method, args, true] satisfies Request)
      return nextReply()
    },
  }
  await nextReply()
  return sqliteOver(file, link)
}
