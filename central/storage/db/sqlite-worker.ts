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
  port.on('message', ([method, args, isAnswered]: Request) => {
    if (method === 'rollback') failed = undefined
    const reply = failed ?? attempt(() => Reflect.apply(connection[method], connection, args))
    if (isAnswered) port.postMessage(reply)
    else if ('failure' in reply) failed = reply
    if (method === 'commit') connection.readCommit()
    if (method === 'close') port.close()
  })
}

port.postMessage(attempt(() => serve(new SqliteConnection(workerData, false))))
