import { sql } from 'kysely'
import * as z from 'zod'
import { PulseError } from '../../../protocols/errors.ts'
import { parse } from '../../../protocols/parse.ts'
import type { Database, Transaction } from './database.ts'
import { commits, type DatabaseSchema, refuseNewer, storedVersions, upgrade } from './schema.ts'
import type { Table } from './table.ts'

// Dumps and loads a database's content as plain values, which either dialect can read.

const Versions = z.strictObject({ versions: z.array(z.strictObject({ name: z.string(), version: z.int() })) })
const isValue = (value: unknown): boolean =>
  value === null || typeof value === 'string' || Number.isFinite(value) || value instanceof Uint8Array
const Page = z.strictObject({
  table: z.string(),
  columns: z.array(z.string()),
  // A union for each value would take a third of the time of a restore.
  rows: z.array(
    z.custom<unknown[]>((row) => Array.isArray(row) && row.every(isValue), 'expected plain values'),
  ),
})

/**
 * Drops SQLite's secondary indexes, and returns a function that makes them again. Sorting once is much faster than
 * inserting at random places in an index that has outgrown the cache.
 */
async function deferIndexes(tx: Transaction, tables: Table[]): Promise<() => Promise<void>> {
  const run = <R>(statement: string) => sql.raw<R>(statement).execute(tx.on(commits))
  const list = "select name, tbl_name, sql from sqlite_schema where type = 'index' and sql is not null"
  const all =
    tx.dialect === 'sqlite' ? (await run<Record<'name' | 'tbl_name' | 'sql', string>>(list)).rows : []
  const indexes = all.filter(({ tbl_name }) => tables.some(({ name }) => name === tbl_name))
  for (const { name } of indexes) await run(`drop index "${name}"`)
  return async () => {
    for (const index of indexes) await run(index.sql)
  }
}

export async function* dumpDatabase(database: Database): AsyncGenerator<unknown> {
  yield { versions: await database.transaction(storedVersions) }
  yield* database.snapshot()
}

/**
 * Fills an empty database with the tables as they were when dumped, then migrates them to the current
 * version.
 */
export async function loadDatabase(
  tx: Transaction,
  database: Database,
  { frames, schemas, what }: { frames: AsyncIterator<unknown>; schemas: DatabaseSchema[]; what: string },
): Promise<void> {
  if ((await tx.tables()).some(({ name }) => name === 'schema_versions')) {
    throw new PulseError('not_empty', `${what} already holds Pulse's tables; restore into an empty one`)
  }
  const { versions } = parse(Versions, (await frames.next()).value, `the dump of ${what}`)
  refuseNewer(versions, schemas, `the dump of ${what}`)
  const asDumped = schemas.map(({ name, migrations }) => {
    const version = versions.find((each) => each.name === name)?.version ?? 0
    return { name, migrations: migrations.slice(0, version) }
  })
  const foreign = (await tx.tables()).map(({ name }) => name)
  await upgrade(tx, database, asDumped, what)

  const tables = (await tx.tables()).filter(({ name }) => !foreign.includes(name))
  for (const table of tables) await tx.on(table).deleteFrom(table.name).execute()
  const makeIndexes = await deferIndexes(tx, tables)
  for (let next = await frames.next(); !next.done; next = await frames.next()) {
    const { table: name, columns, rows } = parse(Page, next.value, `the dump of ${what}`)
    const table = tables.find((each) => each.name === name)
    const objects = rows.map((values) => {
      const row: Record<string, unknown> = {}
      for (let index = 0; index < columns.length; index++) row[columns[index] as string] = values[index]
      return row
    })
    if (table) await tx.insert(table, objects as never)
  }
  await makeIndexes()
  await tx.resumeSerials()
  await upgrade(tx, database, schemas, what)
}
