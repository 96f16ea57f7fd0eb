import { setImmediate } from 'node:timers/promises'
import { type RawBuilder, sql } from 'kysely'
import { type Database, PAGE_ROWS, type Transaction } from './database.ts'
import type { Table } from './table.ts'

// A LIMIT bounds the rows that a query returns, and not those that it reads. A search for something rare therefore
// goes through its table one span at a time, with a transaction for each, so that ingest never waits for long.

/** Reading this many rows takes some ten milliseconds. */
export const SPAN_ROWS = 5000
/** A request gives up after this many spans and returns a cursor, so that it is answered within seconds. */
const SPANS_PER_REQUEST = 100

export interface Span {
  /** The condition that a row is in the span. */
  holds: RawBuilder<boolean>
  /** The span's last value, unless the table ends within it. */
  end: string | undefined
}

/** Returns the span of rows that follows a value of a text column. An index must begin with that column. */
export async function spanAfter<T extends Table>(
  tx: Transaction,
  table: T,
  column: keyof T['columns'] & string,
  after: string,
): Promise<Span> {
  const key = sql.ref(column)
  const last = sql<{ last: string }>`select ${key} as last from ${sql.table(table.name)}
    where ${key} > ${after} order by ${key} limit 1 offset ${SPAN_ROWS - 1}`
  const end = (await last.execute(tx.on(table))).rows[0]?.last
  return {
    end,
    holds: end === undefined ? sql`${key} > ${after}` : sql`${key} > ${after} and ${key} <= ${end}`,
  }
}

/** A column as text, which the database cannot look up in an index. With that index it would ignore the span. */
export const unindexed = (column: string): RawBuilder<string> => sql`${sql.ref(column)} || ''`

/**
 * Returns the next page of a listing in the order of a unique text column. `read` returns the first `limit` rows
 * that it wants of a span. A page may be short, or even empty, and still have a `next`.
 */
export async function pageAfter<
  T extends Table,
  Column extends keyof T['columns'] & string,
  R extends Record<Column, string>,
>(
  database: Database,
  table: T,
  column: Column,
  after: string,
  read: (tx: Transaction, span: Span, limit: number) => Promise<R[]>,
): Promise<{ rows: R[]; next: string | null }> {
  const rows: R[] = []
  let next: string | undefined = after
  for (let spans = 0; next !== undefined && spans < SPANS_PER_REQUEST; spans++) {
    const start: string = next
    next = await database.transaction(async (tx) => {
      const span = await spanAfter(tx, table, column, start)
      rows.push(...(await read(tx, span, PAGE_ROWS - rows.length)))
      return span.end
    })
    const last = rows[PAGE_ROWS - 1]
    if (last) return { rows, next: last[column] }
    await setImmediate()
  }
  return { rows, next: next ?? null }
}
