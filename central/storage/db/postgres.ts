import { Kysely, PostgresDialect, type PostgresPoolClient, sql } from 'kysely'
import {
  type ColumnCondition,
  columnOf,
  conflictClause,
  type Database,
  describeTables,
  type FoundTable,
  PAGE_ROWS,
  quoted,
  sharedColumns,
  type Transaction,
  type Tuple,
  whereClause,
} from './database.ts'
import { binaryArray, type ElementType } from './postgres/arrays.ts'
import type { PostgresConnection } from './postgres/connection.ts'
import { ConnectionPool } from './postgres/pool.ts'
import { parsePostgresUrl } from './postgres/url.ts'
import { baseType, type ColumnType, type Table, writtenColumns } from './table.ts'

const ELEMENTS = { serial: 'bigint', integer: 'bigint', text: 'text', bytes: 'bytea' } as const
const TYPES = { int8: 'integer', text: 'text', bytea: 'bytes' } as const

/**
 * The tables of the current schema, without their partitions. Kysely's own query looks each table up by name, and so
 * fails if retention drops a partition meanwhile.
 */
const OWN_TABLES = `
  select relname::text as name, false as "isView",
    json_agg(json_build_object('name', attname, 'dataType', typname) order by attnum) as columns
  from pg_class join pg_namespace on pg_namespace.oid = relnamespace
    join pg_attribute on attrelid = pg_class.oid join pg_type on pg_type.oid = atttypid
  where nspname = current_schema() and relkind in ('r', 'p') and not relispartition and attnum > 0 and not attisdropped
  group by relname order by relname`

const typeOf = (table: Table, column: string): ElementType =>
  ELEMENTS[baseType(table.columns[column] as ColumnType)]

/** Rows are sent as one array for each column. */
function unnest(table: Table, columns: string[]): string {
  return `unnest(${columns.map((name, index) => `$${index + 1}::${typeOf(table, name)}[]`)})`
}

/**
 * A lateral join with `offset 0` as an optimisation fence probes the index once for each tuple, whatever the
 * planner's statistics say.
 */
function matching(table: Table, conditions: ColumnCondition<Table>[], what: string, lock: boolean): string {
  const given = `${unnest(table, conditions.map(columnOf))} as given(${conditions.map((_, index) => `c${index}`)})`
  const where = whereClause(conditions, (index) => `given.c${index}`)
  const probe = `select ${what} from "${table.name}" as found where ${where} offset 0 ${lock ? 'for update' : ''}`
  return `select found.* from ${given} cross join lateral (${probe}) as found`
}

function sortedBy<T>(items: readonly T[], fields: readonly (keyof T)[]): T[] {
  return items.toSorted((a, b) => {
    for (const field of fields) if (a[field] !== b[field]) return a[field] < b[field] ? -1 : 1
    return 0
  })
}

/** Returns the columns on which a new row can conflict with an existing one. */
function conflictColumns({ columns, key, indexes }: Table): readonly string[] {
  const isAssigned = key.some((name) => columns[name] === 'serial')
  return isAssigned ? (indexes.find(({ unique }) => unique)?.columns ?? []) : key
}

const columnArrays = (table: Table, columns: string[], rows: readonly Record<string, unknown>[]): Buffer[] =>
  columns.map((name) =>
    binaryArray(
      typeOf(table, name),
      rows.map((row) => row[name]),
    ),
  )

const tupleArrays = (
  table: Table,
  conditions: ColumnCondition<Table>[],
  tuples: readonly Tuple[],
): Buffer[] =>
  conditions.map((each, index) =>
    binaryArray(
      typeOf(table, columnOf(each)),
      tuples.map((tuple) => tuple[index]),
    ),
  )

type Query = (text: string, values: unknown[]) => Promise<{ rows: unknown[]; rowCount: number | null }>

function transactionOn(query: Query, isPipelined: boolean): Transaction {
  const client = { query, release() {} } as PostgresPoolClient
  const pool = { connect: async () => client, end: async () => {} }
  const connection = new Kysely<unknown>({ dialect: new PostgresDialect({ pool }) })
  const run = async (text: string, values: unknown[]): Promise<unknown[]> => (await query(text, values)).rows
  const write = async (text: string, values: unknown[]): Promise<void> => {
    const writing = query(text, values)
    if (!isPipelined) await writing
  }
  return {
    dialect: 'postgres',
    on: () => connection as never,
    async insert(table, given: readonly Record<string, unknown>[], onConflict) {
      if (given.length === 0) return
      const rows = onConflict ? sortedBy(given, conflictColumns(table)) : given
      const { shared, varying } = sharedColumns(rows, writtenColumns(table))
      const constants = shared.map((name, index) => `$${varying.length + index + 1}::${typeOf(table, name)}`)
      await write(
        `insert into "${table.name}" (${quoted([...varying, ...shared])}) select ${['*', ...constants]} ` +
          `from ${unnest(table, varying)} ${conflictClause(table, onConflict)}`,
        [...columnArrays(table, varying, rows), ...shared.map((name) => rows[0]?.[name])],
      )
    },
    execute: (text) => write(text, []),
    async update(table, rows: readonly Record<string, unknown>[]) {
      if (!rows[0]) return
      const columns = Object.keys(rows[0])
      const changes = columns.flatMap((name) =>
        table.key.includes(name) ? [] : `"${name}" = given."${name}"`,
      )
      // The second condition lets the planner use the key's index, whatever its statistics say.
      const first = table.key[0] as string
      await write(
        `update "${table.name}" as found set ${changes} from ${unnest(table, columns)} as given(${quoted(columns)}) ` +
          `where ${whereClause([...table.key], (index) => `given."${table.key[index]}"`)} and found."${first}" = any($${columns.indexOf(first) + 1})`,
        columnArrays(table, columns, rows),
      )
    },
    async find(table, conditions, tuples, { lock = false, columns = Object.keys(table.columns) } = {}) {
      if (tuples.length === 0) return []
      const given = lock ? sortedBy(tuples, [...conditions.keys()]) : tuples
      return run(
        matching(table, conditions, quoted(columns), lock),
        tupleArrays(table, conditions, given),
      ) as never
    },
    async remove(table, conditions, tuples) {
      if (tuples.length === 0) return
      // A row's address is unique only within its partition.
      const doomed = matching(table, conditions, 'tableoid as place, ctid as address', false)
      await write(
        `with doomed as materialized (${doomed}) delete from "${table.name}" ` +
          'where ctid = any(array(select address from doomed)) and (tableoid, ctid) in (select * from doomed)',
        tupleArrays(table, conditions, tuples),
      )
    },
    async removeSome({ name }, subject, limit) {
      const own = `from "${name}" where subject = $1`
      return (
        (await query(`delete ${own} and ctid = any(array(select ctid ${own} limit $2))`, [subject, limit]))
          .rowCount ?? 0
      )
    },
    tables: async () => describeTables((await run(OWN_TABLES, [])) as FoundTable[], TYPES),
    async resumeSerials() {
      for (const { name, columns } of (await run(OWN_TABLES, [])) as FoundTable[]) {
        for (const column of columns.filter(({ dataType }) => dataType === 'int8')) {
          // Without a sequence there is nothing to set, and the highest value is not looked for.
          const highest = `(select max("${column.name}") from "${name}")`
          await run(
            `select setval(own, ${highest}) from pg_get_serial_sequence($1, $2) as own where own is not null`,
            [name, column.name],
          )
        }
      }
    },
    async exclusive(section) {
      await run('select pg_advisory_xact_lock(hashtext($1))', [`pulse:${section}`])
    },
  }
}

/** Runs `work` in the connection's transaction. None of its statements outlives it. */
async function runOn<T>(
  connection: PostgresConnection,
  work: (tx: Transaction) => Promise<T>,
  isPipelined = false,
): Promise<T> {
  let isOver = false
  let last: Promise<unknown> | undefined
  let failure: unknown
  const query: Query = (text, values) => {
    if (isOver) return Promise.reject(new Error('the transaction has ended'))
    // Once a statement has failed, the server refuses the rest with an error that does not say why.
    const result = connection.query({ text, values }).catch((error: unknown) => {
      failure ??= error
      throw failure
    })
    last = result.catch(() => {})
    return result
  }
  try {
    const result = await work(transactionOn(query, isPipelined))
    await last
    if (failure && isPipelined) throw failure
    return result
  } finally {
    isOver = true
    await last
  }
}

export function openPostgres(url: string, isReader = false): Database {
  const pool = new ConnectionPool(parsePostgresUrl(url), isReader)
  return {
    // Keys compare as bytes, as in SQLite. A language's collation is slower, and an update of it can corrupt
    // an index.
    types: { ...ELEMENTS, serial: 'bigserial', indexedText: sql`text collate "C"` },
    async transaction(work, { isPipelined = false } = {}) {
      const connection = await pool.begin('read committed')
      let hasEnded = false
      try {
        const result = await runOn(connection, work, isPipelined)
        const { command } = await connection.query({ text: 'commit' })
        hasEnded = true
        if (command !== 'COMMIT')
          throw new Error('the transaction was rolled back, because a statement failed')
        return result
      } finally {
        await pool.release(connection, { hasEnded })
      }
    },
    lookUp(work) {
      return this.transaction(work)
    },
    async *snapshot() {
      const connection = await pool.begin('repeatable read')
      const run = (text: string) => connection.query({ text, rowMode: 'array' })
      try {
        // The consumer of the pages may be slow, and this reader blocks nobody, so it needs no idle timeout.
        await run('set local idle_in_transaction_session_timeout = 0')
        for (const table of await runOn(connection, (tx) => tx.tables())) {
          const columns = Object.keys(table.columns)
          await run(`declare page cursor for select ${quoted(columns)} from "${table.name}"`)
          for (let isFull = true; isFull; ) {
            const { rows } = await run(`fetch ${PAGE_ROWS} from page`)
            isFull = rows.length === PAGE_ROWS
            yield { table: table.name, columns, rows }
          }
          await run('close page')
        }
      } finally {
        await pool.release(connection, { hasEnded: false })
      }
    },
    // The server vacuums dead rows by itself.
    async purge() {},
    close: () => pool.close(),
  }
}
