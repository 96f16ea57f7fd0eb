import { randomBytes } from 'node:crypto'
import { join } from 'node:path'
import { sql } from 'kysely'
import pg from 'pg'
import { describe, expect, it, onTestFinished } from 'vitest'
import { DuplicateKeys } from '../../central/events/features/duplicate-keys.ts'
import { insertEvents } from '../../central/events/features/events.ts'
import { EVENT_PARTITIONS, tierStart } from '../../central/events/features/retention-groups.ts'
import { SCHEMAS } from '../../central/schemas.ts'
import { openDatabase } from '../../central/storage/db/open.ts'
import { obstaclesToPartitioning } from '../../central/storage/db/partition-table.ts'
import { dropSpentPartitions } from '../../central/storage/db/partitions.ts'
import { migrate } from '../../central/storage/db/schema.ts'
import { tablesOpenTo } from '../../central/storage/db/views.ts'
import { copyDatabase } from '../../central/storage/move.ts'
import { DAY, instant } from '../../protocols/time.ts'
import { grant, metric, order, shopBundle } from '../support/bundles.ts'
import { DATABASES } from '../support/postgres.ts'
import { T0 } from '../support/records.ts'
import { started } from '../support/retention.ts'
import { scratch } from '../support/scratch.ts'

const [SQLITE, POSTGRES] = DATABASES
const onPostgres = it.skipIf(POSTGRES.isMissing)
const FIRST_SCHEMAS = SCHEMAS.map(({ name, migrations }) => ({ name, migrations: migrations.slice(0, 1) }))
const PARTITIONS = `select relid::text as name from pg_partition_tree('events') where isleaf order by 1`

async function opened({ urls }, schemas = SCHEMAS) {
  const { database: url } = await urls()
  const database = await openDatabase(url, join(scratch(), 'central.sqlite'))
  onTestFinished(() => database.close())
  if (schemas) await migrate(database, schemas, 'the database')
  const run = async (text) => (await database.transaction((tx) => sql.raw(text).execute(tx.on()))).rows
  const partitions = async () => (await run(PARTITIONS)).map(({ name }) => name)
  return { url, database, run, partitions }
}

async function session(url) {
  const client = new pg.Client(url)
  await client.connect()
  onTestFinished(() => client.end())
  return client
}

const eventAt = (emitted_at, days) => ({
  ...{ event_id: 'e', subject: 1, source: 's', emitted_at, ingested_at: T0, event_type: 't', purpose: 'p' },
  ...{ contract_id: 'c', fields: '{}', arrival: 0, sample: null, waited_ms: null },
  retention_group: tierStart(days),
})

/** A database of release 0.2.0 with two events, and the key of a revoked one. */
async function released(kind) {
  const old = await opened(kind, FIRST_SCHEMAS)
  await old.run(`insert into subjects values (1, 'o', 'o', 0, '', '[]')`)
  await old.run(`insert into events values
    ('a', 1, 'billing', ${T0 - 300 * DAY}, ${T0}, 'shop.order', 'p', 'c', '{}', 0, null, null),
    ('b', 1, 'billing', ${T0}, ${T0}, 'shop.crash', 'p', 'c', '{}', 1, null, null),
    ('revoked', 1, 'billing', null, null, null, null, null, null, null, null, ${T0})`)
  return old
}

describe.for(DATABASES)('stored events on $name', (kind) => {
  const test = it.skipIf(kind.isMissing)

  test("migrate with the operator's views and indexes, and keep their keys while those are hashed", async () => {
    const { database, run } = await released(kind)
    await run('create view everything as select * from events')
    await run('create view ids as select event_id, key_until from everything')
    await run('create index mine on events (purpose)')
    await migrate(database, SCHEMAS, 'the database')
    await database.transaction((tx) => insertEvents(tx, [eventAt(T0, 7)]))
    expect((await run('select event_id from ids order by 1')).map(({ event_id }) => event_id)).toEqual([
      'a',
      'b',
      'e',
    ])
    expect(await run(`select position from events where event_id = 'e'`)).toEqual([{ position: 3 }])
    await run('drop index mine')

    const keys = await DuplicateKeys.under(randomBytes(32))
    const asked = ['a', 'revoked', 'new'].map((event_id) => {
      return { subject: 1, source: 'billing', event_id, digest: keys.digestOf(1, 'billing', event_id) }
    })
    const features = new Map([[1, { recentKeys: '', arrivals: 3 }]])
    const known = () => database.transaction((tx) => keys.knownAmong(tx, asked, features))
    expect(await known()).toEqual(asked.slice(0, 2))
    await database.transaction((tx) => keys.hashPage(tx))
    expect([await run('select * from unhashed_keys'), await known()]).toEqual([[], asked.slice(0, 2)])
  })

  test('never get a position twice', async () => {
    const { database, run } = await opened(kind)
    await database.transaction((tx) => insertEvents(tx, [eventAt(T0, 7)]))
    await run('delete from events')
    await database.transaction((tx) => insertEvents(tx, [eventAt(T0, 7)]))
    expect(await run('select position from events')).toEqual([{ position: 2 }])
  })

  test('expire a page at a time, and only their own people are touched', async () => {
    const bundle = shopBundle((shop) => {
      shop.events.order.retention_days = 30
      shop.metrics.largest = metric({
        aggregation: 'maximum()',
        window: 'rolling_30d',
        sources: [{ event: 'shop.order', field: 'cents' }],
      })
    })
    const { federation, central, pass, exported, deletions } = await started(await kind.urls(), bundle)
    const at = (daysAgo) => ({ emitted_at: instant(federation.now - daysAgo * DAY) })
    const people = Array.from({ length: 300 }, (_, n) => `person-${n}`)
    await federation.post(
      central,
      [...people, 'ann', 'bob'].map((each) => grant(each)),
    )
    await federation.post(
      central,
      people.map((each) => order(each, 'a', 1, at(25))),
    )
    const history = Array.from({ length: 2400 }, (_, n) => order('ann', `${n}`, 9, at(22 + (n % 5))))
    for (let from = 0; from < history.length; from += 800)
      await federation.post(central, history.slice(from, from + 800))
    await federation.post(central, [order('ann', 'kept', 2), order('bob', 'kept', 3)])

    await pass(10)
    expect(await deletions()).toEqual([{ 'events.shop.order': 2700 }])
    expect((await exported()).features).toEqual({ 'orders@v1': 2401, 'spend@v1': 2, 'largest@v1': 2 })
    expect(await exported('person-299')).toMatchObject({
      features: { 'orders@v1': 1 },
      events: [],
      expired_events: 1,
    })
    expect((await federation.post(central, [history[0], history.at(-1)])).outcomes).toEqual([
      'duplicate',
      'duplicate',
    ])

    // A lock would take away the mark that ingest leaves on a subject whom it holds in memory.
    await federation.inDatabase((tx) => tx.on().updateTable('subjects').set({ cached_by: 7 }).execute())
    await pass(1)
    expect((await federation.rows('subjects')).filter(({ cached_by }) => cached_by !== 7)).toEqual([])
  })

  test('of a large person are all scrubbed', async () => {
    const withTown = (pii) =>
      shopBundle((shop) => Object.assign(shop.events.order.fields, { town: { type: 'string', pii } }))
    const { federation, central, pass } = await started(await kind.urls(), withTown(false))
    await federation.post(central, [grant('ann'), grant('bob')])
    for (const [batch, who] of ['ann', 'ann', 'ann', 'bob'].entries()) {
      const sale = (_, n) => ({ ...order(who, `${batch}-${n}`), fields: { cents: 1, town: 'Leeds' } })
      await federation.post(central, Array.from({ length: 800 }, sale))
    }
    await federation.publish(central, withTown(true))
    for (const days of [1, 8]) await pass(days)
    expect((await federation.rows('events')).map(({ fields }) => fields)).toEqual(
      Array(3200).fill('{"cents":1}'),
    )
  })
})

onPostgres(
  'retention empties partitions to the day and then drops them, and keys hold across them',
  async () => {
    const keeping = (days) =>
      shopBundle((shop) => {
        shop.events.crash.retention_days = days
        shop.events.order.retention_days = 2555
      })
    const urls = await POSTGRES.urls()
    const { federation, central, pass, exported } = await started(urls, keeping(10))
    const client = await session(urls.database)
    const partitions = async () => (await client.query(PARTITIONS)).rows.map(({ name }) => name)
    const at = (day) => ({ emitted_at: instant(T0 + day * DAY) })
    const crash = (event_id, day) => ({ identity: 'ann', event_type: 'shop.crash', event_id, ...at(day) })
    const outcomes = async (...items) => (await federation.post(central, items)).outcomes
    await outcomes(grant('ann'), grant('bob'), crash('early', -9), crash('late', -1), crash('today', 0))
    await outcomes(order('bob', 'a', 1, at(-1000)), order('ann', 'a', 1, at(0)))
    const yearly = ['events_3_20261022', 'events_3_20291018']
    expect(await partitions()).toEqual(['events_0_20291220', 'events_0_20291227', ...yearly])
    expect(await outcomes(order('ann', 'a', 1, at(-500)), order('ann', 'late', 1, at(-500)))).toEqual([
      'duplicate',
      'event_id_reused',
    ])

    await pass(9.5)
    await expect.poll(partitions).toEqual(['events_0_20291227', ...yearly])
    expect((await exported()).events.map(({ event_id }) => event_id)).toEqual(['today', 'a'])
    const bodies = (await federation.rows('audit_records')).map(({ body }) => JSON.parse(body))
    expect(bodies.filter(({ kind }) => kind === 'data.partition_dropped')).toMatchObject([
      { table: 'events', partition_name: 'events_0_20291220' },
    ])

    // Under a longer retention, a late event needs the dropped partition again.
    await federation.publish(central, keeping(30))
    expect(await outcomes(crash('early', -9), crash('later', -9))).toEqual(['duplicate', 'accepted'])
    expect(await partitions()).toContain('events_0_20291220')
    // Bob's event is the first row of its partition, as others are of theirs.
    await central.admin('/api/subjects/erase', 'POST', { identity: 'bob' })
    expect(await federation.rows('events')).toHaveLength(3)
  },
)

onPostgres('writers make the same partitions at once, beside a long query and an open writer', async () => {
  const { url, database, run, partitions } = await opened(POSTGRES)
  await database.transaction((tx) => insertEvents(tx, [eventAt(T0, 7)]))
  const other = await session(url)
  await other.query('begin; select count(*) from events; delete from events')
  for (let round = 1; round <= 6; round++) {
    const rows = [7, 90, 365, 2555].map((days) => eventAt(T0 - round * 400 * DAY, days))
    const orders = [rows, rows.toReversed(), rows.slice(1), rows.slice(2)]
    await Promise.all(orders.map((own) => database.transaction((tx) => insertEvents(tx, own))))
  }
  await database.transaction((tx) => insertEvents(tx, [eventAt(-5e13, 2555), eventAt(0, 2555)]))
  await other.query('rollback')
  expect(await run('select count(*) from events')).toEqual([{ count: 1 + 6 * 13 + 2 }])
  expect(await partitions()).toHaveLength(1 + 6 * 4 + 1)
})

onPostgres('an empty partition stays while an older snapshot or a query could need it', async () => {
  const { url, database, run, partitions } = await opened(POSTGRES)
  await database.transaction((tx) => insertEvents(tx, [eventAt(T0, 7)]))
  const context = { now: T0 + 20 * DAY, signal: new AbortController().signal }
  const drop = () => dropSpentPartitions(database, EVENT_PARTITIONS, context, async () => {})
  const reader = await session(url)
  await reader.query('begin isolation level repeatable read; select from subjects')
  await run('delete from events')
  await drop()
  expect((await reader.query('select from events')).rowCount).toBe(1)

  await reader.query('commit; begin; lock events in access share mode')
  await drop()
  expect(await partitions()).toHaveLength(1)
  await reader.query('commit')
  await expect.poll(() => drop().then(partitions)).toEqual([])
})

onPostgres('a snapshot lists the tables although a partition has been dropped since', async () => {
  const { url, database, run } = await opened(POSTGRES)
  await database.transaction(async (tx) => {
    for (const statement of [
      'create table notes (day bigint) partition by range (day)',
      'create table notes_0 partition of notes default',
    ])
      await tx.execute(statement)
  })
  const reader = await openDatabase(url, '', { isReader: true })
  onTestFinished(() => reader.close())
  const names = await reader.transaction(async (tx) => {
    await sql`select from subjects`.execute(tx.on())
    await run('drop table notes_0')
    return (await tx.tables()).map(({ name }) => name)
  })
  expect(names.filter((name) => name.startsWith('notes'))).toEqual(['notes'])
})

onPostgres(
  'partitioning keeps grants and view options, and waits until a materialized view is gone',
  async () => {
    const { database, run, partitions } = await released(POSTGRES)
    const role = `pulse_bi_${randomBytes(6).toString('hex')}`
    await run(`create role ${role}`)
    onTestFinished(() => run(`drop owned by ${role}; drop role ${role}`))
    await run(`grant select (event_type) on events to ${role}`)
    await run('create view guarded with (security_barrier) as select event_id from events')
    await run('create materialized view daily as select count(*) from events')
    const obstacles = () => database.transaction((tx) => obstaclesToPartitioning(tx, EVENT_PARTITIONS))
    await migrate(database, SCHEMAS, 'the database')
    await database.transaction((tx) => insertEvents(tx, [eventAt(T0, 7)]))
    await run('refresh materialized view daily')
    expect([await obstacles(), await run('table daily')]).toEqual([
      ['materialized view daily'],
      [{ count: 3 }],
    ])

    await run('drop materialized view daily')
    await migrate(database, SCHEMAS, 'the database')
    expect([await obstacles(), (await partitions()).length]).toEqual([[], 2])
    expect(await run('table guarded')).toHaveLength(3)
    expect(await run(`select reloptions from pg_class where relname = 'guarded'`)).toEqual([
      { reloptions: ['security_barrier=true'] },
    ])
    const open = () => database.transaction((tx) => tablesOpenTo(tx, role))
    expect(await open()).toEqual(['events'])
    await run(`revoke all on events from ${role}`)
    expect(await open()).toEqual([])
    await run(`grant select on ${(await partitions())[0]} to ${role}`)
    expect(await open()).toEqual(['events'])
  },
)

onPostgres('a move partitions the events, and a move back keeps them', async () => {
  const [from, to, back] = [await released(SQLITE), await opened(POSTGRES, null), await opened(SQLITE, null)]
  await copyDatabase(from.database, to.database, SCHEMAS, 'the database')
  expect(await to.partitions()).toHaveLength(2)
  await to.database.transaction((tx) => insertEvents(tx, [eventAt(T0, 7)]))
  await copyDatabase(to.database, back.database, SCHEMAS, 'the database')
  expect(await back.run('select position from events order by 1')).toEqual(
    [1, 2, 3].map((position) => ({ position })),
  )
})
