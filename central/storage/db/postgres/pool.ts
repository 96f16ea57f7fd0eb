import { setMaxListeners } from 'node:events'
import type pg from 'pg'
import { Pool, TimeoutError } from 'tarn'
import { untilAborted, within } from '../../../../protocols/runtime/deadline.ts'
import { HOUR, SECOND } from '../../../../protocols/time.ts'
import { Connector, lastRow } from './connect.ts'
import { PostgresConnection, type ServerTransaction } from './connection.ts'
import type { ConnectionSettings } from './url.ts'

const MAX_CONNECTIONS = 6
/** This is longer than one silent host takes to time out. */
const ACQUIRE_TIMEOUT = 15 * SECOND
const CHECK_TIMEOUT = 3 * SECOND

/** A long wait for a lock must become an error, so that the status shows it and senders retry. */
const LOCK_TIMEOUT = 20 * SECOND
/** A replica that froze or lost power would otherwise keep its locks, and stop all the others, for hours. */
const IDLE_IN_TRANSACTION_TIMEOUT = 30 * SECOND
/** A reader holds no lock on a row, and may compute for long between two statements. */
const READER_IDLE_TIMEOUT = 600 * SECOND

/**
 * Whether the error is PostgreSQL's `too_many_connections`, or PgBouncer's equivalent. Such a server is up,
 * and may well be working on the statement.
 */
const isFull = (error: unknown): boolean =>
  error instanceof AggregateError &&
  error.errors.some(({ code, message }) => code === '53300' || /max_client_conn/.test(message))

/**
 * Returns the settings that begin each transaction. They are local to it, because PgBouncer gives the session
 * to other clients afterwards.
 */
function transactionSettings(url: ConnectionSettings, isReader: boolean): string {
  const settings = {
    lock_timeout: url.lock_timeout ?? LOCK_TIMEOUT,
    idle_in_transaction_session_timeout:
      url.idle_in_transaction_session_timeout ??
      (isReader ? READER_IDLE_TIMEOUT : IDLE_IN_TRANSACTION_TIMEOUT),
    ...(url.statement_timeout && { statement_timeout: url.statement_timeout }),
  }
  return Object.entries(settings)
    .map(([name, value]) => `set local ${name} = ${Number(value)}`)
    .join('; ')
}

/**
 * A pool of connections to whichever server can be written to. pg's own pool supports only one host and one
 * way to reach it.
 */
export class ConnectionPool {
  readonly #connector: Connector
  readonly #settings: string
  readonly #closing = new AbortController()
  /**
   * The connections made since one was last lost. Older ones are most likely lost too, and are not used
   * again.
   */
  #trusted = new WeakSet<PostgresConnection>()
  readonly #pool = new Pool<PostgresConnection>({
    min: 0,
    max: MAX_CONNECTIONS,
    create: () => this.#create(),
    validate: (connection) => !connection.isBroken && this.#trusted.has(connection),
    destroy: (connection) => connection.close(),
    acquireTimeoutMillis: ACQUIRE_TIMEOUT,
    // The connector limits the time for each host.
    createTimeoutMillis: HOUR,
    propagateCreateError: true,
  })

  /** A reader takes a standby too, and each of its transactions sees one snapshot. */
  constructor(
    url: ConnectionSettings,
    private readonly isReader = false,
  ) {
    this.#connector = new Connector(url, isReader)
    this.#settings = transactionSettings(url, isReader)
    setMaxListeners(Infinity, this.#closing.signal)
  }

  /** Returns a connection with a new transaction. Pass it to `release` after its last statement. */
  async begin(isolation: 'read committed' | 'repeatable read', mayRetry = true): Promise<PostgresConnection> {
    this.#closing.signal.throwIfAborted()
    const connection = await this.#pool.acquire().promise.catch((error: unknown) => {
      if (!(error instanceof TimeoutError)) throw error
      throw new Error(`no connection to the server within ${ACQUIRE_TIMEOUT / SECOND} s`)
    })
    try {
      const mode = this.isReader ? 'repeatable read read only' : isolation
      await connection.begin(`begin isolation level ${mode}; ${this.#settings}`, this.isReader)
      return connection
    } catch (error) {
      connection.destroy()
      this.#pool.release(connection)
      this.#trusted = new WeakSet()
      // Nothing has happened yet, and a new connection may find the new server.
      if (mayRetry) return this.begin(isolation, false)
      throw error
    }
  }

  async release(connection: PostgresConnection, { hasEnded }: { hasEnded: boolean }): Promise<void> {
    if (!hasEnded && !connection.isBroken)
      await connection.query({ text: 'rollback' }).catch(() => connection.destroy())
    this.#pool.release(connection)
  }

  /** Closes the pool, after waiting for the transactions that have begun. */
  async close(): Promise<void> {
    this.#closing.abort(new Error('the database is closed'))
    await this.#pool.destroy()
  }

  async #create(): Promise<PostgresConnection> {
    const connection = new PostgresConnection(await this.#connector.connect(this.#closing.signal), {
      isWorking: (backend) => this.#isWorking(backend),
      onLost: (backend) => {
        if (this.#trusted.has(connection)) this.#renew()
        if (backend) this.#terminate(backend)
      },
    })
    this.#trusted.add(connection)
    return connection
  }

  /**
   * Asks whether the server is working on a transaction. After a failover the new server does not list it,
   * and after a network cut the old server lists it as waiting for its client.
   */
  #isWorking({ pid, since }: ServerTransaction): Promise<boolean> {
    return this.#ask(
      `select exists (select from pg_stat_activity where pid = ${pid}
        and (extract(epoch from xact_start) = ${since} or state = 'disabled')
        and wait_event_type is distinct from 'Client') as answer`,
      [],
    ).catch((error: unknown) => {
      if (!isFull(error)) this.#renew()
      return isFull(error)
    })
  }

  /**
   * Replaces every connection at once. PgBouncer keeps each of its own silent connections until a client
   * gives it up, which would take a minute if done one after the other.
   */
  #renew(): void {
    this.#trusted = new WeakSet()
    if (this.#closing.signal.aborted) return
    for (let count = 0; count < MAX_CONNECTIONS; count++)
      this.#pool.acquire().promise.then(
        (connection) => this.#pool.release(connection),
        () => {},
      )
  }

  /** Ends a lost transaction on the server, which would otherwise keep its locks until its own timeout. */
  #terminate({ pid, since }: ServerTransaction): void {
    this.#ask(
      `select count(pg_terminate_backend(pid)) > 0 as answer from pg_stat_activity
        where pid = ${pid} and extract(epoch from xact_start) = ${since}`,
      this.#closing.signal,
    ).catch(() => {})
  }

  /**
   * Runs a yes-or-no query on a separate connection, because the pool's connections may all be in use or
   * silent.
   */
  async #ask(question: string, cancel: AbortSignal | []): Promise<boolean> {
    const client: pg.Client = await within(ACQUIRE_TIMEOUT, cancel, (signal) =>
      this.#connector.connect(signal),
    )
    try {
      // Only the role that logged in may see its sessions, whichever one the URL's options set.
      const asking = client.query(`begin; set local role none; ${question}`)
      return await within(CHECK_TIMEOUT, cancel, async (signal) => {
        const { answer } = lastRow(await untilAborted(asking, signal))
        await untilAborted(client.query('commit'), signal)
        return answer === true
      })
    } finally {
      void client.end()
      client.connection.stream.destroy()
    }
  }
}
