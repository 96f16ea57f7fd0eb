import { type RawBuilder, sql } from 'kysely'
import type { Database, Transaction } from './database.ts'
import { createIndexes, createTables } from './schema.ts'
import { baseType, type Table } from './table.ts'

/**
 * Gives a table new columns and another key, and fills `columns` from a query of its old rows. The views, indexes,
 * triggers and grants that are on the table stay in force.
 */
export async function rebuildTable(
  tx: Transaction,
  database: Database,
  table: Table,
  columns: string[],
  rowsFrom: (old: RawBuilder<unknown>) => RawBuilder<unknown>,
): Promise<void> {
  const db = tx.on(table)
  const [name, old] = [sql.id(table.name), sql.id(`${table.name}_before`)]
  const fill = sql`insert into ${name} (${sql.join(columns.map((each) => sql.id(each)))}) ${rowsFrom(old)}`
  if (tx.dialect === 'postgres') {
    // A view is bound to the table itself, so the table stays and its rows move.
    const had = (await tx.tables()).find((each) => each.name === table.name)?.columns ?? {}
    const key = sql.id(`${table.name}_key`)
    await sql`lock table ${name}`.execute(db)
    await sql`create unlogged table ${old} as table ${name}`.execute(db)
    await sql`truncate ${name}`.execute(db)
    await sql`alter table ${name} drop constraint ${key}`.execute(db)
    for (const [column, type] of Object.entries(table.columns)) {
      const alter = db.schema.alterTable(table.name)
      if (!(column in had)) await alter.addColumn(column, database.types[baseType(type)]).execute()
      if (!type.endsWith('?')) await alter.alterColumn(column, (it) => it.setNotNull()).execute()
    }
    await fill.execute(db)
    await sql`drop table ${old}`.execute(db)
    await db.schema
      .alterTable(table.name)
      .addPrimaryKeyConstraint(`${table.name}_key`, [...table.key])
      .execute()
  } else {
    const attached = await sql<{ sql: string }>`select sql from sqlite_schema
      where tbl_name = ${table.name} and type in ('index', 'trigger') and sql is not null`.execute(db)
    // With this setting a view goes on naming the table, and does not follow the old rows.
    await sql`pragma legacy_alter_table = on`.execute(db)
    await sql`alter table ${name} rename to ${old}`.execute(db)
    await sql`pragma legacy_alter_table = off`.execute(db)
    await createTables({ ...table, indexes: [] })(tx, database)
    await fill.execute(db)
    await sql`drop table ${old}`.execute(db)
    for (const statement of attached.rows) await sql.raw(statement.sql).execute(db)
  }
  await createIndexes(tx, table)
}
