// The thread that `openSqliteOnThread` starts. Its first reply says whether the file has opened.

import { type MessagePort, parentPort, workerData } from 'node:worker_threads'
import { messageOf } from '../../../protocols/errors.ts'
import { SqliteConnection } from './sqlite-connection.ts'
import type { Reply, Request } from './sqlite-thread.ts'

const port = parentPort as MessagePort

function attempt(work: () => unknown): Reply {
  try {
    return { result: work() }
  } catch (error) {
    const { code, answer } = Object(error)
    return { failure: { message: messageOf(error), code, answer } }
  }
}

function serve(connection: SqliteConnection): void {
  /** The failure of a request that nobody waited for. Nothing more of its transaction may run. */
  let failed: Reply | undefined
  port.on('message', (requests: Request[]) => {
    const replies: Reply[] = []
    for (const [method, args, isAnswered] of requests) {
      // A reply should not wait for the writes that were asked for after it.
      if (!isAnswered && replies.length > 0) port.postMessage(replies.splice(0))
      if (method === 'rollback') failed = undefined
      const reply = failed ?? attempt(() => Reflect.apply(connection[method], connection, args))
      if (isAnswered) replies.push(reply)
      else if ('failure' in reply) failed = reply
    }
    if (replies.length > 0) port.postMessage(replies)
    if (requests.some(([method]) => method === 'close')) port.close()
    else connection.readCommit()
  })
}

port.postMessage([attempt(() => serve(new SqliteConnection(workerData, false)))])
