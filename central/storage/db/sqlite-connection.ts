import Sqlite from 'better-sqlite3'
import type { QueryResult } from 'kysely'
import { LRUCache } from 'lru-cache'
import { PulseError } from '../../../protocols/errors.ts'
import { explainDamage } from './damage.ts'
import { SqliteFileMonitor } from './sqlite-file-monitor.ts'
import { SqliteScrubber } from './sqlite-scrubber.ts'

/** The pause between two steps of scrubbing, in milliseconds. */
const SCRUB_PAUSE = 25

function connect(file: string, readonly: boolean): Sqlite.Database {
  try {
    return new Sqlite(file, { readonly })
  } catch (error) {
    // The driver's loader lists in `tries` the places where it found no binding.
    if (
      !(
        error instanceof Error &&
        ('tries' in error || ('code' in error && error.code === 'ERR_DLOPEN_FAILED'))
      )
    )
      throw error
    throw new PulseError(
      'no_sqlite_binding',
      "SQLite's binding is not built for this version of Node. Where Pulse is installed, let the install script of better-sqlite3 run: npm rebuild better-sqlite3",
      'unknown',
    )
  }
}

function configure(sqlite: Sqlite.Database): void {
  sqlite.pragma('journal_mode = WAL')
  sqlite.pragma('synchronous = FULL')
  // What is deleted is overwritten, so that a revocation leaves nothing in the file's free pages.
  sqlite.pragma('secure_delete = ON')
  // A reader passes over most pages once, so a large cache would only cost it memory.
  sqlite.pragma(`cache_size = ${sqlite.readonly ? -8192 : -65536}`)
  // A group of events touches about a thousand pages, which by default would force a checkpoint each time.
  sqlite.pragma('wal_autocheckpoint = 16384')
}

/** One connection to a SQLite file. Arguments and results are plain data, so that it can run on another thread. */
export class SqliteConnection {
  readonly #sqlite: Sqlite.Database
  readonly #files: SqliteFileMonitor
  readonly #scrubber: SqliteScrubber | undefined
  /** Whether the scrubber has yet to read the last commit. That waits until the caller has its answer. */
  #hasUnreadCommit = false
  #scrubbing: NodeJS.Timeout | undefined
  readonly #statements = new LRUCache<string, Sqlite.Statement>({
    max: 500,
    memoMethod: (sql) => this.#sqlite.prepare(sql),
  })

  constructor(file: string, readonly: boolean) {
    this.#sqlite = connect(file, readonly)
    try {
      configure(this.#sqlite)
    } catch (error) {
      this.#sqlite.close()
      throw explainDamage(file, error)
    }
    this.#files = new SqliteFileMonitor(file, !readonly)
    if (!readonly && !this.#sqlite.memory) this.#scrubber = new SqliteScrubber(this.#sqlite, file)
  }

  begin(): void {
    this.#files.compare()
    this.readCommit()
    this.#statements.memo('begin immediate').run()
  }

  commit(): void {
    this.#files.compareFileOnly()
    this.#statements.memo('commit').run()
    this.#files.remember()
    this.#hasUnreadCommit = true
    this.#scrubLater()
  }

  readCommit(): void {
    if (this.#hasUnreadCommit) this.#scrubber?.committed()
    this.#hasUnreadCommit = false
  }

  rollback(): void {
    this.#files.compareFileOnly()
    if (this.#sqlite.inTransaction) this.#statements.memo('rollback').run()
    this.#files.remember()
  }

  /** Runs a statement once for every `width` of the values, with `shared` in front of them each time. */
  repeat(sql: string, shared: unknown[], values: unknown[], width: number): void {
    const statement = this.#statements.memo(sql)
    for (let at = 0; at < values.length; at += width)
      statement.run(...shared, ...values.slice(at, at + width))
  }

  select(sql: string, parameter: string): unknown[] {
    return this.#statements.memo(sql).all(parameter)
  }

  /** Runs one of Kysely's queries. They are prepared afresh, since a plan may depend on its parameters. */
  query(sql: string, parameters: readonly unknown[]): QueryResult<unknown> {
    const statement = this.#sqlite.prepare(sql)
    if (statement.reader) return { rows: statement.all(parameters) }
    return { rows: [], numAffectedRows: BigInt(statement.run(parameters).changes) }
  }

  /** Does a step of the work that a purge would have to do. Returns whether there is more. */
  scrub(): boolean {
    return this.#changingFiles(() => this.#scrubber?.step() ?? false)
  }

  purge(): void {
    this.#changingFiles(() => this.#scrubber?.purge())
  }

  checkFiles(): void {
    this.#files.compare()
    if (!this.#sqlite.memory) this.#files.check()
    this.#files.remember()
  }

  /** While this holds, a purge would find the check in its way. */
  isCheckingFiles(): boolean {
    return this.#files.isChecking
  }

  close(): void {
    this.#files.close()
    clearTimeout(this.#scrubbing)
    if (!this.#sqlite.open) return
    this.#sqlite.close()
    this.#scrubber?.close()
  }

  #changingFiles<T>(work: () => T): T {
    this.#files.compare()
    try {
      return work()
    } finally {
      this.#files.remember()
    }
  }

  #scrubLater(): void {
    if (this.#scrubbing || !this.#scrubber?.hasWork) return
    this.#scrubbing = setTimeout(() => {
      this.#scrubbing = undefined
      try {
        // The commit of a transaction that is under way asks again.
        if (!this.#sqlite.inTransaction && this.scrub()) this.#scrubLater()
      } catch {
        // The work stays owed, and a purge reports what is in its way.
      }
    }, SCRUB_PAUSE).unref()
  }
}

export type Method = keyof SqliteConnection

/** The way to a connection. Calls run in the order in which they were made. */
export interface SqliteLink {
  call<M extends Method>(
    method: M,
    ...args: Parameters<SqliteConnection[M]>
  ): Promise<ReturnType<SqliteConnection[M]>>
  /** A call that need not be waited for. If it fails, so does every call up to the next `rollback`. */
  post<M extends Method>(method: M, ...args: Parameters<SqliteConnection[M]>): void
}

export function linkInThread(connection: SqliteConnection): SqliteLink {
  const post = (method: Method, ...args: unknown[]): never =>
    Reflect.apply(connection[method], connection, args) as never
  return { post, call: async (method, ...args) => post(method, ...args) }
}
