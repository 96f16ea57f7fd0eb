import { setTimeout } from 'node:timers/promises'
import { sql } from 'kysely'
import type { Database, Transaction } from './database.ts'
import type { Table } from './table.ts'

const POLL_MS = 10

async function highestPosition(tx: Transaction, table: Table): Promise<number> {
  const query = sql<{ highest: number | null }>`select max(position) as highest from ${sql.table(table.name)}`
  return (await query.execute(tx.on(table))).rows[0]?.highest ?? 0
}

/** PostgreSQL takes this lock before a statement draws a serial number, and keeps it until the commit. */
async function writersOf(tx: Transaction, table: Table): Promise<string[]> {
  if (tx.dialect === 'sqlite') return []
  const { rows } = await sql<{ virtualtransaction: string }>`
    select virtualtransaction from pg_locks
    where relation = ${table.name}::regclass and mode = 'RowExclusiveLock' and granted
      and database = (select oid from pg_database where datname = current_database())`.execute(tx.on(table))
  return rows.map(({ virtualtransaction }) => virtualtransaction)
}

/**
 * Returns a value of a table's serial `position` up to which no further row can appear. It covers every row that
 * was committed before the call. Transactions commit in another order than they draw their numbers, so this waits
 * for those that are writing to the table now. They, and those that begin later, wait for nothing.
 */
export async function settledPosition(
  database: Database,
  table: Table,
  signal: AbortSignal,
): Promise<number> {
  const highest = await database.transaction((tx) => highestPosition(tx, table))
  const writers = (): Promise<string[]> => database.transaction((tx) => writersOf(tx, table))
  for (let open = await writers(); open.length > 0; ) {
    await setTimeout(POLL_MS)
    signal.throwIfAborted()
    const now = await writers()
    open = open.filter((each) => now.includes(each))
  }
  return highest
}
