import { CompiledQuery, Kysely, PostgresDialect } from 'kysely'
import pg from 'pg'
import { SECOND } from '../../protocols/time.ts'
import {
  type Condition,
  columnOf,
  conflictClause,
  type Database,
  quoted,
  type Transaction,
  type Tuple,
  whereClause,
} from './database.ts'
import { baseType, type ColumnType, type Table, writtenColumns } from './table.ts'

const ELEMENTS = { serial: 'bigint', integer: 'bigint', text: 'text', bytes: 'bytea' } as const

/** Rows travel as one array for each column. */
function unnest(table: Table, columns: string[]): string {
  const types = columns.map((name) => ELEMENTS[baseType(table.columns[name] as ColumnType)])
  return `unnest(${types.map((type, index) => `$${index + 1}::${type}[]`).join(', ')})`
}

/** A lateral join with a fence probes the index once for each tuple, whatever the planner's statistics. */
function matching(table: Table, conditions: Condition<Table>[], what: string, lock: boolean): string {
  const given = `${unnest(table, conditions.map(columnOf))} as given(${conditions.map((_, index) => `c${index}`)})`
  const where = whereClause(conditions, (index) => `given.c${index}`)
  const probe = `select ${what} from "${table.name}" as found where ${where} offset 0 ${lock ? 'for update' : ''}`
  return `select found.* from ${given} cross join lateral (${probe}) as found`
}

function transactionOn(connection: Kysely<unknown>): Transaction {
  const run = async (sql: string, parameters: unknown[]): Promise<unknown[]> =>
    (await connection.executeQuery(CompiledQuery.raw(sql, parameters))).rows
  const runWith = async (sql: string, tuples: readonly Tuple[]): Promise<unknown[]> =>
    tuples[0]
      ? run(
          sql,
          tuples[0].map((_, index) => tuples.map((tuple) => tuple[index])),
        )
      : []
  return {
    on: () => connection as never,
    async insert(table, rows, onConflict) {
      if (rows.length === 0) return
      const columns = writtenColumns(table)
      await run(
        `insert into "${table.name}" (${quoted(columns)}) select * from ${unnest(table, columns)} ` +
          conflictClause(table, onConflict),
        columns.map((name) => (rows as Record<string, unknown>[]).map((row) => row[name])),
      )
    },
    find: (table, conditions, tuples, { lock = false, columns = Object.keys(table.columns) } = {}) =>
      runWith(matching(table, conditions, quoted(columns), lock), tuples) as never,
    async remove(table, conditions, tuples) {
      const rows = matching(table, conditions, 'ctid', false)
      await runWith(`delete from "${table.name}" where ctid = any(array(${rows}))`, tuples)
    },
    async exclusive(section) {
      await run('select pg_advisory_xact_lock(hashtext($1))', [`pulse:${section}`])
    },
  }
}

export function openPostgres(url: string): Database {
  // Pulse stores no integer past 2^53, and pg would return every bigint as a string.
  const types = new pg.TypeOverrides()
  types.setTypeParser(pg.types.builtins.INT8, Number)
  const pool = new pg.Pool({ connectionString: url, types, max: 4, connectionTimeoutMillis: 10 * SECOND })
  // A lost connection fails its own query and leaves the pool. Unheard, these events would end the process.
  pool.on('error', () => {}).on('connect', (client) => client.on('error', () => {}))
  const kysely = new Kysely<unknown>({ dialect: new PostgresDialect({ pool }) })
  return {
    types: { ...ELEMENTS, serial: 'bigserial' },
    transaction: (work) => kysely.transaction().execute((connection) => work(transactionOn(connection))),
    close: () => kysely.destroy(),
  }
}
