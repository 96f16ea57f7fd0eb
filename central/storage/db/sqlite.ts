import { setImmediate, setTimeout } from 'node:timers/promises'
import Sqlite from 'better-sqlite3'
import { DummyDriver, Kysely, SqliteAdapter, SqliteIntrospector, SqliteQueryCompiler } from 'kysely'
import {
  conflictClause,
  type Database,
  describeTables,
  type OnConflict,
  PAGE_ROWS,
  quoted,
  sharedColumns,
  type TablePage,
  type Transaction,
  whereClause,
} from './database.ts'
import { linkInThread, SqliteConnection, type SqliteLink } from './sqlite-connection.ts'
import { type Table, writtenColumns } from './table.ts'

const TYPES = { integer: 'integer', text: 'text', blob: 'bytes' } as const

/** Running a statement costs as much as inserting a row, so each statement inserts several. */
const ROWS_AT_ONCE = 25

const placeholder = (): string => '?'

type AnyRow = Record<string, unknown>

function flatValues(rows: readonly AnyRow[], columns: string[]): unknown[] {
  const values: unknown[] = []
  for (const row of rows) for (const name of columns) values.push(row[name])
  return values
}

function insert(link: SqliteLink, table: Table, rows: readonly AnyRow[], onConflict?: OnConflict): void {
  const columns = writtenColumns(table)
  // An error ends the whole transaction, so `or fail` can spare SQLite a journal for each statement.
  const statement = (names: string[], source: string): string =>
    `insert or fail into "${table.name}" (${quoted(names)}) ${source} ${conflictClause(table, onConflict)}`
  // An update of several rows would need that journal after all.
  const whole = onConflict && onConflict !== 'keep' ? 0 : rows.length - (rows.length % ROWS_AT_ONCE)
  if (whole > 0) {
    const { shared, varying } = sharedColumns(rows, columns)
    const values = Array(ROWS_AT_ONCE).fill(`(${varying.map(placeholder)})`)
    link.post(
      'repeat',
      statement(
        [...shared, ...varying],
        `select ${[...shared.map(placeholder), '*']} from (values ${values}) where true`,
      ),
      flatValues(rows.slice(0, 1), shared),
      flatValues(rows.slice(0, whole), varying),
      ROWS_AT_ONCE * varying.length,
    )
  }
  if (whole === rows.length) return
  const single = statement(columns, `values (${columns.map(placeholder)})`)
  link.post('repeat', single, [], flatValues(rows.slice(whole), columns), columns.length)
}

function kyselyOver(link: SqliteLink): Kysely<unknown> {
  const driver = new DummyDriver()
  driver.acquireConnection = async () => ({
    executeQuery: ({ sql, parameters }) => link.call('query', sql, parameters) as never,
    streamQuery() {
      throw new Error('results are read in pages, not streamed')
    },
  })
  return new Kysely({
    dialect: {
      createDriver: () => driver,
      createAdapter: () => new SqliteAdapter(),
      createQueryCompiler: () => new SqliteQueryCompiler(),
      createIntrospector: (kysely) => new SqliteIntrospector(kysely),
    },
  })
}

function transactionOver(link: SqliteLink): Transaction {
  const kysely = kyselyOver(link)
  return {
    dialect: 'sqlite',
    on: () => kysely as never,
    insert: async (table, rows, onConflict) => insert(link, table, rows, onConflict),
    execute: async (sql) => link.post('query', sql, []),
    async update({ name, key }, rows: readonly AnyRow[]) {
      if (!rows[0]) return
      const changed = Object.keys(rows[0]).filter((column) => !key.includes(column))
      const sql = `update or fail "${name}" as found set ${changed.map((column) => `"${column}" = ?`)} where ${whereClause([...key], placeholder)}`
      link.post('repeat', sql, [], flatValues(rows, [...changed, ...key]), changed.length + key.length)
    },
    async find(table, conditions, tuples, { columns = Object.keys(table.columns) } = {}) {
      if (tuples.length === 0) return []
      // This uses one statement for all tuples, because calling into SQLite costs more than the lookups do.
      const isFlat = conditions.length === 1
      const where = whereClause(conditions, (index) => (isFlat ? '+given.value' : `given.value ->> ${index}`))
      const from = `from jsonb_each(?) as given cross join "${table.name}" as found where ${where}`
      const given = JSON.stringify(isFlat ? tuples.map((tuple) => tuple[0]) : tuples)
      if (columns.some((name) => table.columns[name]?.startsWith('bytes')))
        return link.call(
          'select',
          `select ${columns.map((name) => `found."${name}"`)} ${from}`,
          given,
        ) as never
      // One text passes between threads several times faster than its values would.
      const row = `json_object(${columns.map((name) => `'${name}', found."${name}"`)})`
      const [found] = await link.call('select', `select json_group_array(${row}) as rows ${from}`, given)
      return JSON.parse((found as { rows: string }).rows)
    },
    async remove(table, conditions, tuples) {
      if (tuples.length === 0) return
      const sql = `delete from "${table.name}" as found where ${whereClause(conditions, placeholder)}`
      link.post('repeat', sql, [], tuples.flat(), conditions.length)
    },
    async removeSome({ name }, subject, limit) {
      const sql = `delete from "${name}" where subject = ? limit ?`
      return Number((await link.call('query', sql, [subject, limit])).numAffectedRows)
    },
    tables: async () => describeTables(await kysely.introspection.getTables(), TYPES),
    // A new row's number is always one above the highest.
    async resumeSerials() {},
    // The transaction already holds the database's only write lock.
    async exclusive() {},
  }
}

/**
 * Opens a SQLite file. A reader's transactions take no write lock, so a reader on another thread blocks
 * nobody.
 */
export const openSqlite = (file: string, readonly = false): Database =>
  sqliteOver(file, linkInThread(new SqliteConnection(file, readonly)))

/** `reader` serves the lookups, if the connection is on another thread. */
export function sqliteOver(file: string, link: SqliteLink, reader?: Database): Database {
  const tx = transactionOver(link)
  let last: Promise<unknown> = Promise.resolve()
  let purging: Promise<void> = Promise.resolve()
  const inTurn = <T>(work: () => Promise<T>): Promise<T> => {
    const result = last.then(work)
    last = result.catch(() => {})
    return result
  }
  /** After a start this may take minutes, since the scrubber and the check each go through the whole file. */
  const untilPurgeIsQuick = async (): Promise<void> => {
    while (await inTurn(() => link.call('scrub'))) await setImmediate()
    while (await inTurn(() => link.call('isCheckingFiles'))) await setTimeout(100)
  }

  const database: Database = {
    types: { serial: 'integer', integer: 'integer', text: 'text', indexedText: 'text', bytes: 'blob' },
    transaction: (work) =>
      inTurn(async () => {
        try {
          link.post('begin')
          const result = await work(tx)
          await link.call('commit')
          return result
        } catch (error) {
          await link.call('rollback')
          throw error
        }
      }),
    // A reader would keep a purge from truncating the log.
    lookUp: (work) => purging.then(() => (reader ?? database).transaction(work)),
    async *snapshot() {
      const tables = await database.transaction((tx) => tx.tables())
      const reader = new Sqlite(file, { readonly: true }).exec('begin')
      try {
        for (const table of tables) {
          const page: TablePage = { table: table.name, columns: Object.keys(table.columns), rows: [] }
          for (const row of reader
            .prepare(`select ${quoted(page.columns)} from "${table.name}"`)
            .raw()
            .iterate()) {
            if (page.rows.push(row as unknown[]) === PAGE_ROWS) yield { ...page, rows: page.rows.splice(0) }
          }
          yield page
        }
      } finally {
        reader.close()
      }
    },
    async purge(withoutReaders = (step) => step()) {
      await untilPurgeIsQuick()
      await withoutReaders(async () => {
        await untilPurgeIsQuick()
        await inTurn(() => {
          const purge = link.call('purge')
          purging = purge.catch(() => {})
          return purge
        })
      })
    },
    checkFiles: () => inTurn(() => link.call('checkFiles')),
    // Waiting for its turn lets a transaction in progress finish.
    close: () =>
      inTurn(async () => {
        await reader?.close()
        await link.call('close')
      }),
  }
  return database
}
