import { type RawBuilder, sql } from 'kysely'
import type { Transaction } from './database.ts'
import { createPartitions, type Partitioning, tierName } from './partitions.ts'
import { ANY_TABLE } from './table.ts'

// PostgreSQL cannot partition a table in place. A new one takes its name, and whatever was built on the old one has
// to be carried over.

const rowsOf = async <Row>(tx: Transaction, query: RawBuilder<Row>): Promise<Row[]> =>
  (await query.execute(tx.on(ANY_TABLE))).rows

async function isPlain(tx: Transaction, scheme: Partitioning): Promise<boolean> {
  if (tx.dialect === 'sqlite') return false
  const plain = sql`select from pg_class where oid = ${scheme.table}::regclass and relkind = 'r'`
  return (await rowsOf(tx, plain)).length > 0
}

/**
 * Describes what keeps a table from being partitioned: all that depends on it, except grants, indexes that are not
 * unique, and the views that this role may replace.
 */
export async function obstaclesToPartitioning(tx: Transaction, scheme: Partitioning): Promise<string[]> {
  if (!(await isPlain(tx, scheme))) return []
  const name = scheme.table
  const query = sql<{ what: string }>`
    select coalesce(pg_describe_object('pg_class'::regclass, v.oid, 0), pg_describe_object(classid, objid, 0)) as what
    from pg_class as t
    join pg_depend on deptype in ('n', 'a') and refobjid in (t.oid, t.reltype)
      and refclassid in ('pg_class'::regclass, 'pg_type'::regclass)
    left join pg_rewrite as r on classid = 'pg_rewrite'::regclass and r.oid = objid and r.rulename = '_RETURN'
    left join pg_class as v on v.oid = r.ev_class
    where t.oid = ${name}::regclass and not case classid::regclass::text
      when 'pg_attrdef' then true
      when 'pg_constraint' then exists (select from pg_constraint where oid = objid and contype in ('p', 'n'))
      when 'pg_class' then objid = pg_get_serial_sequence(${name}, ${scheme.serialColumn})::regclass
        or exists (select from pg_index where indexrelid = objid and not indisunique)
      else coalesce(v.relkind = 'v' and refobjid = t.oid
        and pg_has_role(v.relowner, 'usage') and has_schema_privilege(v.relnamespace, 'create'), false)
    end
    union select 'publication ' || pubname from pg_publication_tables
    where schemaname = current_schema() and tablename = ${name}
    order by 1`
  return (await rowsOf(tx, query)).map(({ what }) => what)
}

/** Returns the statements that put a table's indexes, views and grants on whichever table has its name by then. */
async function carriedOver(tx: Transaction, scheme: Partitioning): Promise<string[]> {
  const name = scheme.table
  const query = sql<{ statement: string }>`
    select pg_get_indexdef(indexrelid) as statement from pg_index
    where indrelid = ${name}::regclass and not indisprimary
    union
    select format('create or replace view %s %s as %s',
      v.oid::regclass, 'with (' || array_to_string(v.reloptions, ', ') || ')', pg_get_viewdef(v.oid))
    from pg_depend join pg_rewrite as r on r.oid = objid join pg_class as v on v.oid = r.ev_class
    where classid = 'pg_rewrite'::regclass and refobjid = ${name}::regclass
    union
    select format('grant %s %s on %I to %s %s', privilege_type, '(' || quote_ident(attname) || ')', ${name}::text,
      case grantee when 0 then 'public' else grantee::regrole::text end,
      case when is_grantable then 'with grant option' end)
    from (select null as attname, relacl as acl from pg_class where oid = ${name}::regclass
      union all select attname, attacl from pg_attribute where attrelid = ${name}::regclass and not attisdropped
    ) as given, aclexplode(acl)`
  return (await rowsOf(tx, query)).map(({ statement }) => statement)
}

/**
 * Partitions a table whose key is one serial column, unless that has been done or there is an obstacle. All else
 * works the same on a table that stays as it is.
 */
export async function partitionTable(tx: Transaction, scheme: Partitioning): Promise<void> {
  if (!(await isPlain(tx, scheme)) || (await obstaclesToPartitioning(tx, scheme)).length > 0) return
  const { table, tierColumn, tierSize, timeColumn, periods } = scheme
  const [name, old, serial] = [table, `${table}_before`, scheme.serialColumn]
  const run = <Row>(statement: string): Promise<Row[]> => rowsOf(tx, sql.raw<Row>(statement))
  await run(`lock ${name}`)
  const statements = await carriedOver(tx, scheme)
  const isView = (statement: string): boolean => statement.startsWith('create or replace view')

  await run(`alter table ${name} rename to ${old}`)
  await run(
    `create table ${name} (like ${old} including defaults including comments) partition by range (${tierColumn})`,
  )
  for (const tier of periods.keys()) {
    const range = `from (${tier * tierSize}) to (${(tier + 1) * tierSize})`
    await run(
      `create table ${tierName(scheme, tier)} partition of ${name} for values ${range} partition by range (${timeColumn})`,
    )
  }
  const days = await run<Record<string, number>>(
    `select min(${tierColumn}) as ${tierColumn}, min(${timeColumn}) as ${timeColumn} from ${old}
    group by ${tierColumn} / ${tierSize}, ${timeColumn} / 86400000`,
  )
  await createPartitions(tx, scheme, days)
  await run(`insert into ${name} select * from ${old}`)

  const [{ sequence }] = (await run(`select pg_get_serial_sequence('${old}', '${serial}') as sequence`)) as [
    { sequence: string },
  ]
  await run(`alter sequence ${sequence} owned by ${name}.${serial}`)
  for (const statement of statements.filter(isView)) await run(statement)
  // The old indexes go first, which frees their names.
  await run(`drop table ${old}`)
  await run(
    `alter table ${name} add constraint ${name}_key primary key (${serial}, ${tierColumn}, ${timeColumn})`,
  )
  for (const statement of statements.filter((each) => !isView(each))) await run(statement)
  if (days.length > 0) await run(`analyze ${name}`)
}
