import type { ColumnDataType, Expression, Kysely } from 'kysely'
import { type BaseType, type NewRow, type Row, type Table, writtenColumns } from './table.ts'

/** What to do with a row whose key exists: keep the old row, replace it, or add the new numbers to it. */
export type OnConflict = 'keep' | 'replace' | 'add'

/** A column that must equal a value, or a column and the way it must compare. */
export type ColumnCondition<T extends Table> =
  (keyof T['columns'] & string) | [keyof T['columns'] & string, '>' | '<' | '<=']

export type Tuple = readonly (string | number)[]

/**
 * The bulk operations cost one round trip however many rows they take. Each locks its rows in one order,
 * whatever the order given, so that two replicas never wait for each other. A write may resolve
 * as soon as they are on their way. An error then shows in the next read, or in the commit.
 */
export interface Transaction {
  readonly dialect: 'sqlite' | 'postgres'
  /** Returns a Kysely query builder that is typed for one table. */
  on<T extends Table>(table: T): Kysely<Record<T['name'], Row<T>>>
  insert<T extends Table>(table: T, rows: readonly NewRow<T>[], onConflict?: OnConflict): Promise<void>
  /** Runs a statement that has no parameters and no result. */
  execute(sql: string): Promise<void>
  /** Changes rows that exist. All must give the key and the same other columns. */
  update<T extends Table>(table: T, rows: readonly Partial<Row<T>>[]): Promise<void>
  /** Returns the rows that meet the conditions for any of the tuples. */
  find<T extends Table, Column extends keyof Row<T> & string = keyof Row<T> & string>(
    table: T,
    conditions: ColumnCondition<T>[],
    tuples: readonly Tuple[],
    options?: { lock?: boolean; columns?: Column[] },
  ): Promise<Pick<Row<T>, Column>[]>
  remove<T extends Table>(table: T, conditions: ColumnCondition<T>[], tuples: readonly Tuple[]): Promise<void>
  /** Deletes about `limit` of a subject's rows, and returns how many. */
  removeSome(table: Table, subject: number, limit: number): Promise<number>
  /** The tables that exist, with their columns but not their keys. */
  tables(): Promise<Table[]>
  /** After rows were inserted with explicit serial numbers, makes new rows continue from the highest. */
  resumeSerials(): Promise<void>
  /** Keeps every other transaction out of the named section until this one ends. */
  exclusive(section: string): Promise<void>
}

export const PAGE_ROWS = 1000

/** Each row is a list of values in the order of `columns`. */
export interface TablePage {
  table: string
  columns: string[]
  rows: unknown[][]
}

export interface TransactionOptions {
  /** PostgreSQL's writes are not waited for, so the locks that they take are certain only after the next read. */
  isPipelined?: boolean
  /** A guarded database checks that it has not gone back in time, even if the transaction writes nothing. */
  isCounted?: boolean
  /** A guarded database calls this when only the commit is left. */
  onCommitting?(): void
}

export interface Database {
  readonly types: Record<BaseType | 'indexedText', ColumnDataType | Expression<unknown>>
  /**
   * Runs `work` in a transaction, and commits durably when it resolves. SQLite runs one transaction at a
   * time, so they must not nest.
   */
  transaction<T>(work: (tx: Transaction) => Promise<T>, options?: TransactionOptions): Promise<T>
  /**
   * Runs a few quick lookups, which see every commit so far and wait for no writer. They must not wait for
   * anything else either.
   */
  lookUp<T>(work: (tx: Transaction) => Promise<T>): Promise<T>
  /**
   * Yields every row as of one moment, a page at a time. It uses a separate connection and blocks no writer.
   */
  snapshot(): AsyncIterable<TablePage>
  /**
   * Clears deleted data out of the database's files, as far as a client can. Throws if another reader is in
   * the way. Only the step that it passes to `withoutReaders` needs them gone, and that one is short.
   */
  purge(withoutReaders?: (step: () => Promise<void>) => Promise<void>): Promise<void>
  /**
   * Throws if the database's files are missing or damaged. A database server checks its own files, and has no
   * such method.
   */
  checkFiles?(): Promise<void>
  close(): Promise<void>
}

// Both dialects write these clauses alike. Every name in them comes from a `Table`, never from input.

export const quoted = (names: readonly string[]): string => names.map((name) => `"${name}"`).join(', ')

export function columnOf(condition: ColumnCondition<Table>): string {
  return typeof condition === 'string' ? condition : condition[0]
}

/** The query must give the table the alias `found`. */
export function whereClause(conditions: ColumnCondition<Table>[], value: (index: number) => string): string {
  return conditions
    .map(
      (each, index) =>
        `found."${columnOf(each)}" ${typeof each === 'string' ? '=' : each[1]} ${value(index)}`,
    )
    .join(' and ')
}

/**
 * Finds the columns that have one value in all the rows. Such a value is sent to the database once, and not
 * with every row. At least one column counts as varying.
 */
export function sharedColumns(
  rows: readonly Record<string, unknown>[],
  columns: string[],
): { shared: string[]; varying: string[] } {
  const shared = columns.slice(1).filter((name) => {
    const first = rows[0]?.[name]
    return rows.every((row) => row[name] === first)
  })
  return { shared, varying: columns.filter((name) => !shared.includes(name)) }
}

export function conflictClause(table: Table, onConflict: OnConflict | undefined): string {
  if (!onConflict) return ''
  if (onConflict === 'keep') return 'on conflict do nothing'
  const changes = writtenColumns(table)
    .filter((name) => !table.key.includes(name))
    .map(
      (name) => `"${name}" = ${onConflict === 'add' ? `"${table.name}"."${name}" + ` : ''}excluded."${name}"`,
    )
  return `on conflict (${quoted(table.key)}) do update set ${changes.join(', ')}`
}

export interface FoundTable {
  name: string
  isView: boolean
  columns: { name: string; dataType: string }[]
}

/**
 * Describes the tables that exist. A table with a column type that Pulse never uses belongs to another
 * program, and is left out.
 */
export function describeTables(found: FoundTable[], types: Record<string, BaseType>): Table[] {
  return found.flatMap(({ name, isView, columns: all }) => {
    const columns = Object.fromEntries(
      all.map((column) => [column.name, types[column.dataType.toLowerCase()]]),
    )
    const isOurs =
      !isView &&
      Object.values(columns).every(Boolean) &&
      [name, ...Object.keys(columns)].every((text) => /^\w+$/.test(text))
    return isOurs ? [{ name, columns: columns as Table['columns'], key: [], indexes: [] }] : []
  })
}
