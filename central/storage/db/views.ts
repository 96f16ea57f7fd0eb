import { sql } from 'kysely'
import { PulseError } from '../../../protocols/errors.ts'
import type { Transaction } from './database.ts'
import { ANY_TABLE } from './table.ts'

// Views exist on PostgreSQL only. They have their own schema, and run with their owner's rights.

const VIEW_SCHEMA = 'pulse_reporting'

const rowsOf = async <Row>(tx: Transaction, query: ReturnType<typeof sql<Row>>): Promise<Row[]> =>
  (await query.execute(tx.on(ANY_TABLE))).rows

/**
 * Returns Pulse's tables that the role can read or change, directly or through any role that it is a member
 * of. A table counts if one of its partitions does.
 */
export async function tablesOpenTo(tx: Transaction, role: string): Promise<string[]> {
  const rows = await rowsOf(
    tx,
    sql<{ name: string }>`select distinct root.relname::text as name
      from pg_roles given
      join pg_roles r on pg_has_role(given.oid, r.oid, 'member')
      join pg_class c on c.relkind in ('r', 'p') and c.relnamespace = (select oid from pg_namespace where nspname = current_schema())
      join pg_class root on root.oid = coalesce(pg_partition_root(c.oid), c.oid)
      where given.rolname = ${role}
        and (has_any_column_privilege(r.oid, c.oid, 'select, insert, update') or has_table_privilege(r.oid, c.oid, 'delete, truncate'))`,
  )
  const ours = (await tx.tables()).map(({ name }) => name)
  return rows
    .map(({ name }) => name)
    .filter((name) => ours.includes(name))
    .sort()
}

/** Returns the schema's comment, which identifies the definitions that the views were last made from. */
async function stampOfViews(tx: Transaction): Promise<string | undefined> {
  const query = sql<{ stamp: string | null }>`select obj_description(oid, 'pg_namespace') as stamp
    from pg_namespace where nspname = ${VIEW_SCHEMA}`
  const [found] = await rowsOf(tx, query)
  if (found && !found.stamp?.startsWith('Pulse '))
    throw new PulseError('schema_taken', `the schema ${VIEW_SCHEMA} is not Pulse's; rename it`)
  return found?.stamp ?? undefined
}

export interface ViewSet {
  /** A hash of the role and the views. */
  digest: string
  role: string
  /** Each name is quoted already. */
  queries: [name: string, query: string][]
}

const stampOf = (views: ViewSet | undefined): string | undefined => views && `Pulse ${views.digest}`

/**
 * Revokes all access to the existing views if they differ from the given ones. This succeeds even where
 * dropping them would fail.
 */
export async function closeStaleViews(tx: Transaction, views: ViewSet | undefined): Promise<void> {
  await tx.exclusive('views')
  const old = await stampOfViews(tx)
  if (!old || old === stampOf(views)) return
  const readers = sql<{ name: string }>`select distinct grantee::text as name
    from information_schema.table_privileges where table_schema = ${VIEW_SCHEMA} and grantee <> current_user`
  const schema = sql.id(VIEW_SCHEMA)
  for (const { name } of await rowsOf(tx, readers)) {
    const grantee = name === 'PUBLIC' ? sql`public` : sql.id(name)
    await rowsOf(tx, sql`revoke all on all tables in schema ${schema} from ${grantee} cascade`)
  }
  await rowsOf(tx, sql`comment on schema ${schema} is 'Pulse closed'`)
}

/**
 * Replaces all views with the given ones, or removes the schema if none are given. It never drops an object
 * that somebody else has built on a view.
 */
export async function replaceViews(tx: Transaction, views: ViewSet | undefined): Promise<void> {
  await tx.exclusive('views')
  const [old, stamp] = [await stampOfViews(tx), stampOf(views)]
  if (old === stamp) return
  const schema = sql.id(VIEW_SCHEMA)
  if (old) {
    const query = sql<{
      name: string
    }>`select viewname::text as name from pg_views where schemaname = ${VIEW_SCHEMA}`
    for (const { name } of await rowsOf(tx, query))
      await rowsOf(tx, sql`drop view ${sql.id(VIEW_SCHEMA, name)}`)
    await rowsOf(tx, sql`drop schema ${schema}`)
  }
  if (!views) return
  const statements = [
    sql`create schema ${schema}`,
    sql`comment on schema ${schema} is ${sql.lit(stamp)}`,
    ...views.queries.map(
      ([name, query]) =>
        sql`create view ${schema}.${sql.raw(name)} with (security_barrier) as ${sql.raw(query)}`,
    ),
    sql`grant usage on schema ${schema} to ${sql.id(views.role)}`,
    sql`grant select on all tables in schema ${schema} to ${sql.id(views.role)}`,
  ]
  for (const statement of statements) await rowsOf(tx, statement)
}
