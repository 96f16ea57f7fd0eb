import { sql } from 'kysely'
import { pause } from '../../../protocols/time.ts'
import type { Database, Transaction } from './database.ts'
import { ANY_TABLE } from './table.ts'

// On PostgreSQL a table can be split into tiers by one column, and each tier into periods by another. There is no
// default partition, since attaching beside one would scan it under an exclusive lock.

export interface Partitioning {
  table: string
  /** The table's key. */
  serialColumn: string
  /** Tier N has the rows whose value in this column is at least N times `tierSize`, and below the next tier's. */
  tierColumn: string
  tierSize: number
  timeColumn: string
  /** For each tier, how long its periods are. They are whole days, counted from 1970. */
  periods: readonly number[]
}

/** A tier's rows from before about this time share a partition, so that wrong dates cannot make thousands. */
const EARLY = Date.UTC(2000, 0)

/** Ingest queues behind a request for an exclusive lock, so the request is given up soon, and made again later. */
const LOCK_WAIT_MS = 100
const ATTEMPTS = 5
const ATTEMPT_GAP_MS = 400
const LOCK_NOT_AVAILABLE = '55P03'

export const tierName = ({ table }: Partitioning, tier: number): string => `${table}_${tier}`

interface Partition {
  name: string
  parent: string
  from: number | 'minvalue'
  until: number
}

function partitionAt(scheme: Partitioning, tier: number, time: number): Partition {
  const [parent, period] = [tierName(scheme, tier), scheme.periods[tier] as number]
  const first = Math.ceil(EARLY / period) * period
  if (time < first) return { name: `${parent}_early`, parent, from: 'minvalue', until: first }
  const from = Math.floor(time / period) * period
  const day = new Date(from).toISOString().slice(0, 10).replaceAll('-', '')
  return { name: `${parent}_${day}`, parent, from, until: from + period }
}

function partitionsFor(scheme: Partitioning, rows: readonly Record<string, unknown>[]): Partition[] {
  const { tierColumn, tierSize, timeColumn, periods } = scheme
  const starts = periods.map(() => new Set<number>())
  for (const row of rows) {
    const tier = Math.floor((row[tierColumn] as number) / tierSize)
    starts[tier]?.add(Math.floor((row[timeColumn] as number) / (periods[tier] as number)))
  }
  return starts.flatMap((own, tier) =>
    Array.from(own, (index) => partitionAt(scheme, tier, index * (periods[tier] as number))),
  )
}

/**
 * Makes sure that the rows have partitions to go to until the transaction ends. Attaching one
 * blocks no reader or writer. Only a transaction that needs a new partition of the same tier waits, and tiers are
 * locked in order.
 */
export async function createPartitions(
  tx: Transaction,
  scheme: Partitioning,
  rows: readonly Record<string, unknown>[],
): Promise<void> {
  if (tx.dialect === 'sqlite' || rows.length === 0) return
  // The last lock also makes this session read the catalog afresh, if another has just made the partition.
  const steps = partitionsFor(scheme, rows).map(
    ({ name, parent, from, until }) => `
      if to_regclass('${name}') is null then
        lock only ${parent} in share update exclusive mode;
        if to_regclass('${name}') is null then
          create table ${name} (like ${parent});
          alter table ${parent} attach partition ${name} for values from (${from}) to (${until});
        end if;
      end if;
      lock ${name} in row exclusive mode;`,
  )
  const block = `do $$ begin
    lock only ${scheme.table} in row exclusive mode;
    if to_regclass('${tierName(scheme, 0)}') is null then return; end if;
    ${steps.join('')}
  end $$`
  await tx.execute(block)
}

async function isEmpty(tx: Transaction, name: string): Promise<boolean> {
  return (await sql`select from ${sql.id(name)} limit 1`.execute(tx.on(ANY_TABLE))).rows.length === 0
}

async function pastPartitions(tx: Transaction, scheme: Partitioning, now: number): Promise<string[]> {
  const past: string[] = []
  for (const tier of scheme.periods.keys()) {
    const { rows } = await sql<{ name: string }>`
      select relname::text as name from pg_inherits join pg_class on pg_class.oid = inhrelid
      where inhparent = to_regclass(${tierName(scheme, tier)}) order by 1`.execute(tx.on(ANY_TABLE))
    const current = partitionAt(scheme, tier, now).name
    past.push(...rows.flatMap(({ name }) => (name < current || name.endsWith('_early') ? name : [])))
  }
  return past
}

/** Returns the partitions that hold no row, and whose periods are over. */
async function spentPartitions(tx: Transaction, scheme: Partitioning, now: number): Promise<string[]> {
  if (tx.dialect === 'sqlite') return []
  await tx.exclusive(`partitions ${scheme.table}`)
  const spent: string[] = []
  for (const name of await pastPartitions(tx, scheme, now)) if (await isEmpty(tx, name)) spent.push(name)
  return spent
}

/** Returns the other transactions that hold a snapshot of this database. */
async function readers(tx: Transaction): Promise<string[]> {
  const { rows } = await sql<{ id: string }>`
    select virtualxid as id from pg_locks join pg_stat_activity using (pid)
    where virtualxid = virtualtransaction and backend_xmin is not null
      and datname = current_database() and pid <> pg_backend_pid()`.execute(tx.on(ANY_TABLE))
  return rows.map(({ id }) => id)
}

/**
 * Drops the partitions whose rows have all been deleted, which gives their space back at once. `record` runs in the
 * same transaction. If a long query or a backup is in the way, they stay until the next call.
 */
export async function dropSpentPartitions(
  database: Database,
  scheme: Partitioning,
  { now, signal }: { now: number; signal: AbortSignal },
  record: (tx: Transaction, names: string[]) => Promise<void>,
): Promise<void> {
  const names = await database.transaction((tx) => spentPartitions(tx, scheme, now))
  if (names.length === 0) return
  // A dropped table vanishes from older snapshots too. They would then lack both its rows and what replaced them.
  const older = await database.transaction((tx) => readers(tx))
  const drop = async (tx: Transaction): Promise<boolean> => {
    if ((await readers(tx)).some((id) => older.includes(id))) return false
    await tx.exclusive(`partitions ${scheme.table}`)
    const db = tx.on(ANY_TABLE)
    await sql`set local lock_timeout = ${sql.lit(LOCK_WAIT_MS)}`.execute(db)
    await sql`lock only ${sql.id(scheme.table)}`.execute(db)
    const dropped: string[] = []
    // Another replica may have dropped one meanwhile, and a late row may have come.
    for (const name of await pastPartitions(tx, scheme, now)) {
      if (!names.includes(name) || !(await isEmpty(tx, name))) continue
      await sql`drop table ${sql.id(name)}`.execute(db)
      dropped.push(name)
    }
    await record(tx, dropped)
    return true
  }
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    if (attempt > 0) await pause(ATTEMPT_GAP_MS, signal)
    const isDone = await database.transaction(drop).catch((error: { code?: string }) => {
      if (error.code === LOCK_NOT_AVAILABLE) return false
      throw error
    })
    if (isDone) return
  }
}
