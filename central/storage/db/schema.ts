import { sql } from 'kysely'
import { messageOf, PulseError } from '../../../protocols/errors.ts'
import { explainDamage } from './damage.ts'
import type { Database, Transaction } from './database.ts'
import { baseType, type Row, type Table, table } from './table.ts'

export type SchemaMigration = (tx: Transaction, database: Database) => Promise<void>

/**
 * The tables of one capability. The version is the number of migrations, and migrations are only ever
 * appended.
 */
export interface DatabaseSchema {
  name: string
  migrations: SchemaMigration[]
  /** Runs after the migrations at every start, and once a dump is loaded. It may change how rows are stored, but no row. */
  arrange?: SchemaMigration
}

const versions = table('schema_versions', { name: 'text', version: 'integer' }, ['name'])
const bindings = table('bindings', { name: 'text', value: 'text' }, ['name'])
/** How many commits each process has made. `DatabaseGuard` maintains this table. */
export const commits = table('commits', { run: 'text', count: 'integer' }, ['run'])

export async function createIndexes(tx: Transaction, of: Table): Promise<void> {
  for (const index of of.indexes) {
    const by = tx
      .on(of)
      .schema.createIndex(`${of.name}_by_${index.columns.join('_')}`)
      .on(of.name)
    await (index.unique ? by.unique() : by).columns([...index.columns]).execute()
  }
}

export function createTables(...tables: Table[]): SchemaMigration {
  return async (tx, database) => {
    for (const each of tables) {
      const { name, columns, key, indexes } = each
      const indexed = [...key, ...indexes.flatMap((index) => index.columns)]
      const { isClustered, keepsSerials } = tx.dialect === 'postgres' ? ({} as Partial<Table>) : each
      let create = tx.on(each).schema.createTable(name).ifNotExists()
      for (const [column, type] of Object.entries(columns)) {
        const kind = baseType(type) === 'text' && indexed.includes(column) ? 'indexedText' : baseType(type)
        create = create.addColumn(column, database.types[kind], (it) => {
          if (keepsSerials && type === 'serial') return it.primaryKey().autoIncrement()
          return type.endsWith('?') ? it : it.notNull()
        })
      }
      if (!keepsSerials) create = create.addPrimaryKeyConstraint(`${name}_key`, key as never)
      await (isClustered ? create.modifyEnd(sql`without rowid`) : create).execute()
      await createIndexes(tx, each)
    }
  }
}

export type SchemaVersion = Row<typeof versions>

export function storedVersions(tx: Transaction): Promise<SchemaVersion[]> {
  return tx.on(versions).selectFrom('schema_versions').selectAll().execute()
}

export function refuseNewer(found: SchemaVersion[], schemas: DatabaseSchema[], what: string): void {
  for (const { name, version } of found) {
    const known = schemas.find((schema) => schema.name === name)?.migrations.length
    if (known !== undefined && version <= known) continue
    const origin = known
      ? 'a newer release'
      : 'another kind of database, or another release (see CHANGELOG.md)'
    throw new PulseError('newer_format', `cannot use ${what}: its "${name}" tables are from ${origin}`)
  }
}

export async function upgrade(
  tx: Transaction,
  database: Database,
  schemas: DatabaseSchema[],
  what: string,
): Promise<void> {
  await tx.exclusive('migrations')
  await createTables(versions, bindings, commits)(tx, database)
  const stored = await storedVersions(tx)
  refuseNewer(stored, schemas, what)
  for (const { name, migrations, arrange } of schemas) {
    const version = stored.find((row) => row.name === name)?.version ?? 0
    for (const migration of migrations.slice(version)) await migration(tx, database)
    await arrange?.(tx, database)
    await tx.insert(versions, [{ name, version: migrations.length }], 'replace')
  }
}

/**
 * Brings a database up to date in one transaction. A database from a newer release is refused and left
 * unchanged.
 */
export async function migrate(database: Database, schemas: DatabaseSchema[], what: string): Promise<void> {
  await database.checkFiles?.()
  await database
    .transaction((tx) => upgrade(tx, database, schemas, what))
    .catch((cause: unknown) => {
      const error = explainDamage(what, cause)
      if (error instanceof PulseError) throw error
      throw new PulseError('database', `cannot open ${what}: ${messageOf(error) || String(error)}`, 'unknown')
    })
}

export async function boundTo(database: Database, name: string): Promise<string | undefined> {
  return (await database.transaction((tx) => tx.find(bindings, ['name'], [[name]])))[0]?.value
}

/** Stores a value the first time, and returns the one that is stored. */
export function bindOnce(database: Database, name: string, value: string): Promise<string | undefined> {
  return database.transaction(async (tx) => {
    await tx.insert(bindings, [{ name, value }], 'keep')
    return (await tx.find(bindings, ['name'], [[name]]))[0]?.value
  })
}
