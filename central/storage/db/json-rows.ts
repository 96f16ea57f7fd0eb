import { type RawBuilder, sql } from 'kysely'
import type { Transaction } from './database.ts'
import { commits } from './schema.ts'

// A driver takes about a microsecond for each row that it returns, which is several times what the database takes to
// read one. So a large read has the database join its rows into one JSON text.

export type Sql = RawBuilder<unknown>

/** An integer, written into the statement. SQLite would take a bound number for a float. */
export const integer = (value: number): Sql =>
  sql.lit(Math.max(Number.MIN_SAFE_INTEGER, Math.min(Math.floor(value), Number.MAX_SAFE_INTEGER)))

export const integers = (values: readonly number[]): Sql => sql`(${sql.join(values.map(integer))})`

/**
 * An aggregate that joins texts with commas. SQLite would sort for each group if it were given `order`, so there the
 * query must read its rows from an index that has that order.
 */
export function joined({ dialect }: Transaction, item: Sql, order?: Sql): Sql {
  if (dialect === 'sqlite') return sql`group_concat(${item})`
  return sql`string_agg((${item})::text, ','${order ? sql` order by ${order}` : sql``})`
}

/** Makes a table `given` of lists of integers. `ordinal` orders its rows, and `at` reads a value of a row. */
export function givenRows(
  { dialect }: Transaction,
  rows: readonly (readonly number[])[],
): { table: Sql; ordinal: Sql; at(index: number): Sql } {
  if (dialect === 'sqlite') {
    const at = (index: number): Sql => sql`(given.value ->> ${integer(index)})`
    return { table: sql`jsonb_each(${JSON.stringify(rows)}) as given`, ordinal: sql`given.key`, at }
  }
  const indexes = [...(rows[0] ?? []).keys()]
  const columns = sql.join(indexes.map((index) => sql`${rows.map((row) => row[index])}::bigint[]`))
  const names = sql.raw(indexes.map((index) => `c${index}`).join())
  const table = sql`unnest(${columns}) with ordinality as given(${names}, ordinal)`
  return { table, ordinal: sql`given.ordinal`, at: (index) => sql.raw(`given.c${index}`) }
}

export async function selectRows<Row>(tx: Transaction, query: Sql): Promise<Row[]> {
  return (await query.execute(tx.on(commits))).rows as Row[]
}

/** Returns the first value of a query's first row, if there is one. */
export async function selectValue<Value>(tx: Transaction, query: Sql): Promise<Value | undefined> {
  const [row = {}] = await selectRows<object>(tx, query)
  return Object.values(row)[0] ?? undefined
}

/** Runs a query for one `joined` text, and parses that as the items of a JSON array. */
export async function selectList<Item>(tx: Transaction, query: Sql): Promise<Item[]> {
  return JSON.parse(`[${(await selectValue<string>(tx, query)) ?? ''}]`)
}

export const contains = ({ dialect }: Transaction, text: Sql, part: string): Sql =>
  sql`${sql.raw(dialect === 'sqlite' ? 'instr' : 'strpos')}(${text}, ${part}) > 0`

/** Runs a query for one `joined` text whose items each end with a tab, and returns the items. */
export async function selectTexts(tx: Transaction, query: Sql): Promise<string[]> {
  const text = await selectValue<string>(tx, query)
  return text === undefined ? [] : text.slice(0, -1).split('\t,')
}
