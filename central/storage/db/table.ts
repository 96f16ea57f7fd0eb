interface Values {
  /** A key that the database assigns. */
  serial: number
  integer: number
  text: string
  bytes: Uint8Array
}

export type BaseType = keyof Values
export type ColumnType = BaseType | `${BaseType}?`
export type ColumnTypes = Record<string, ColumnType>

/** A table, described once for both databases. Times are integers, in milliseconds. */
export interface Table<Name extends string = string, C extends ColumnTypes = ColumnTypes> {
  name: Name
  columns: C
  key: readonly string[]
  indexes: readonly { columns: readonly string[]; unique?: boolean }[]
  isClustered?: boolean
  keepsSerials?: boolean
}

type ValueOf<T> = T extends `${infer Base extends BaseType}?` ? Values[Base] | null : Values[T & BaseType]

export type Row<T extends Table> = { -readonly [K in keyof T['columns']]: ValueOf<T['columns'][K]> }

export type NewRow<T extends Table> = {
  [K in keyof Row<T> as T['columns'][K] extends 'serial' ? never : K]: Row<T>[K]
}

export function table<const Name extends string, const C extends ColumnTypes>(
  name: Name,
  columns: C,
  key: (keyof C & string)[],
  ...indexes: { columns: (keyof C & string)[]; unique?: boolean }[]
): Table<Name, C> {
  return { name, columns, key, indexes }
}

/** Stands for no table, where a query is written as SQL. */
export const ANY_TABLE = table('any', {}, [])

/** On SQLite, the rows of such a table are stored in the index of its key, and not apart from it. */
export const clustered = <T extends Table>(plain: T): T => ({ ...plain, isClustered: true })

/** Such a table never gives a serial number twice, which SQLite would do once the newest row is deleted. */
export const withUniqueSerials = <T extends Table>(plain: T): T => ({ ...plain, keepsSerials: true })

export function baseType(type: ColumnType): BaseType {
  return type.replace('?', '') as BaseType
}

export function writtenColumns({ columns }: Table): string[] {
  return Object.keys(columns).filter((name) => columns[name] !== 'serial')
}
