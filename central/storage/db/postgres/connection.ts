import type { Socket } from 'node:net'
import type pg from 'pg'
import { SECOND } from '../../../../protocols/time.ts'
import { lastRow, READ_ONLY } from './connect.ts'

/** How often to check on a statement that has had no answer. */
export const CHECK_INTERVAL = 3 * SECOND
/** A single check could fail while the answer is on its way. */
const CHECKS_TO_GIVE_UP = 2
const READ_ONLY_TRANSACTION = '25006'

/**
 * Identifies a transaction as the server lists it. Behind PgBouncer, each transaction of a connection may run
 * in a different server process.
 */
export interface ServerTransaction {
  pid: number
  since: string
}

export interface ConnectionSupervisor {
  /** Asks on another connection whether the server is working on the transaction's statement. */
  isWorking(backend: ServerTransaction): Promise<boolean>
  /** Called when the connection has gone silent, or its server has become read-only. */
  onLost(backend?: ServerTransaction): void
}

/**
 * A connection with no time limit on its statements. A migration may rightly take an hour, and after a
 * failover the old connections may stay silent just as long, so the server is asked which of the two is
 * happening.
 */
export class PostgresConnection {
  #isBroken = false
  #backend: ServerTransaction | undefined

  constructor(
    private readonly client: pg.Client,
    private readonly supervisor: ConnectionSupervisor,
  ) {
    client.on('error', () => this.destroy())
  }

  get isBroken(): boolean {
    return this.#isBroken
  }

  /**
   * Begins a transaction with `statements`. They share one round trip with the checks that are added here.
   */
  async begin(statements: string, isReader = false): Promise<void> {
    this.#backend = undefined
    const { pid, since, read_only } = lastRow(
      await this.query({
        text: `${statements}; select pg_backend_pid() as pid, extract(epoch from now())::text as since,
          current_setting('transaction_read_only') as read_only`,
      }),
    )
    if (read_only === 'on' && !isReader) throw this.#lose(READ_ONLY)
    this.#backend = { pid, since } as ServerTransaction
  }

  async query(statement: pg.QueryConfig | pg.QueryArrayConfig): Promise<pg.QueryResult> {
    const stop = this.#watch()
    try {
      return await this.client.query(statement)
    } catch (error) {
      if ((error as pg.DatabaseError).code === READ_ONLY_TRANSACTION) this.#lose(READ_ONLY)
      throw error
    } finally {
      stop()
    }
  }

  /** Drops the socket. An orderly close would wait for a server that may be gone. */
  destroy(error?: Error): void {
    this.#isBroken = true
    this.client.connection.stream.destroy(error)
  }

  /** Sends the termination message first, so that the server logs no error. */
  close(): void {
    if (!this.#isBroken) void this.client.end()
    this.destroy()
  }

  #lose(message: string): Error {
    const error = new Error(message)
    this.destroy(error)
    this.supervisor.onLost(this.#backend)
    return error
  }

  /**
   * Watches a running statement, and returns the function that stops watching. It counts failed checks and
   * not time, so that a pause of this process is not blamed on the server.
   */
  #watch(): () => void {
    const socket = this.client.connection.stream as Socket
    let [bytesSeen, failed, isOver] = [socket.bytesRead, 0, false]
    const timer = setTimeout(async () => {
      const hasReceived = (): boolean => socket.bytesRead > bytesSeen
      const isWorking = hasReceived() || (this.#backend && (await this.supervisor.isWorking(this.#backend)))
      if (isOver) return
      failed = isWorking || hasReceived() ? 0 : failed + 1
      bytesSeen = socket.bytesRead
      if (failed < CHECKS_TO_GIVE_UP) timer.refresh()
      else this.#lose('the connection to the server went silent')
    }, CHECK_INTERVAL)
    return () => {
      isOver = true
      clearTimeout(timer)
    }
  }
}
