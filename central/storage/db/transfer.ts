import * as z from 'zod'
import { PulseError } from '../../../protocols/errors.ts'
import { Bytes, parse } from '../../../protocols/parse.ts'
import type { Database, Transaction } from './database.ts'
import { type DatabaseSchema, refuseNewer, storedVersions, upgrade } from './schema.ts'

// Dumps and loads a database's content as plain values, which either dialect can read.

const Versions = z.strictObject({ versions: z.array(z.strictObject({ name: z.string(), version: z.int() })) })
const Page = z.strictObject({
  table: z.string(),
  columns: z.array(z.string()),
  rows: z.array(z.array(z.union([z.string(), z.number(), Bytes, z.null()]))),
})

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
  for (let next = await frames.next(); !next.done; next = await frames.next()) {
    const { table: name, columns, rows } = parse(Page, next.value, `the dump of ${what}`)
    const table = tables.find((each) => each.name === name)
    const objects = rows.map((values) =>
      Object.fromEntries(columns.map((column, index) => [column, values[index]])),
    )
    if (table) await tx.insert(table, objects as never)
  }
  await tx.resumeSerials()
  await upgrade(tx, database, schemas, what)
}
