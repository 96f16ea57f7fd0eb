import { join } from 'node:path'
import { describe, expect, it, onTestFinished } from 'vitest'
import { DevicelessSearch } from '../../central/actions/dispatch/deviceless-search.ts'
import { listActions } from '../../central/actions/dispatch/listing.ts'
import { actionAcks, outbox } from '../../central/actions/outbox.ts'
import { CentralConfig } from '../../central/config.ts'
import { listDecisions } from '../../central/decisions/engine/routes.ts'
import { DeviceOutbox } from '../../central/people/devices/calls/device-outbox.ts'
import { lockEnrolledBy } from '../../central/people/devices/enrolment.ts'
import { devices } from '../../central/people/devices/tables.ts'
import { lockSubjects, REAL } from '../../central/people/subjects/subjects.ts'
import { SCHEMAS } from '../../central/schemas.ts'
import { openDatabase } from '../../central/storage/db/open.ts'
import { migrate } from '../../central/storage/db/schema.ts'
import { SPAN_ROWS } from '../../central/storage/db/spans.ts'
import { sqliteOver } from '../../central/storage/db/sqlite.ts'
import { linkInThread, SqliteConnection } from '../../central/storage/db/sqlite-connection.ts'
import { Downtime } from '../../protocols/downtime.ts'
import { DAY, MINUTE } from '../../protocols/time.ts'
import { DATABASES } from '../support/postgres.ts'
import { scratch } from '../support/scratch.ts'

const NOW = Date.UTC(2026, 0, 1)
const ROWS = SPAN_ROWS + 1500
/** The rows that differ from the others: the first, those on both sides of a span's end, and the last. */
const RARE = [0, SPAN_ROWS - 1, SPAN_ROWS, ROWS - 1]

const idOf = (number) => String(number).padStart(26, '0')
const blank = ({ columns }) =>
  Object.fromEntries(
    Object.entries(columns).map(([name, type]) => [
      name,
      type.endsWith('?') ? null : type === 'text' ? '' : 0,
    ]),
  )
const rowsOf = (table, fieldsOf) => {
  const row = { ...blank(table), subject: 1 }
  return Array.from({ length: ROWS }, (_, number) => ({ ...row, ...fieldsOf(number, RARE.includes(number)) }))
}

function deviceOutbox() {
  const outages = { downtime: () => new Downtime([], NOW) }
  return new DeviceOutbox({ config: CentralConfig.parse({}), outages, clock: () => NOW })
}

describe.for(DATABASES)('a search through a large table on $name', ({ isMissing, urls }) => {
  async function open() {
    const database = await openDatabase((await urls()).database, join(scratch(), 'central.sqlite'))
    onTestFinished(() => database.close())
    await migrate(database, SCHEMAS, 'it')
    return database
  }

  it.skipIf(isMissing)('finds every rare row once, and takes a transaction for each span', async () => {
    const database = await open()
    await database.transaction(async (tx) => {
      await lockSubjects(tx, new Map([['subj_ann', [REAL]]]))
      const action = (number, isRare) => ({
        ...{ decision_id: idOf(number), target: 'app', action_type: 'banner', params: '{}', ready_at: NOW },
        ...{ state: number === 7 ? 'dead' : 'pending', rule_id: isRare ? 'rare' : 'common' },
        expires_at: isRare ? NOW : null,
      })
      await tx.insert(outbox, rowsOf(outbox, action))
      const device = (number, isRare) => ({
        ...{ key_id: `${number}`, device_id: idOf(number), enrolled_by: isRare ? 'leaked' : 'other' },
        ended_at: number === 0 ? NOW : null,
      })
      await tx.insert(devices, rowsOf(devices, device))
    })

    const listed = async (filters) => {
      const ids = []
      for (let after = ''; after !== null; ) {
        const { rows, next } = await listActions(database, { ...filters, after })
        ids.push(...rows.map(({ decision_id }) => Number(decision_id)))
        after = next
      }
      return ids
    }
    const numbers = [...Array(ROWS).keys()]
    expect(await listed({ rule: 'rare' })).toEqual(RARE)
    expect(await listed({ state: 'pending', target: 'app' })).toEqual(numbers.filter((each) => each !== 7))
    expect([await listed({ state: 'dead' }), await listed({ state: 'dead', rule: 'rare' })]).toEqual([
      [7],
      [],
    ])

    const first = await database.transaction((tx) => lockEnrolledBy(tx, 'leaked', 0, ''))
    expect([first, await database.transaction((tx) => lockEnrolledBy(tx, 'leaked', 0, first.next))]).toEqual([
      { deviceIds: [idOf(RARE[1])], next: idOf(SPAN_ROWS - 1) },
      { deviceIds: RARE.slice(2).map(idOf), next: undefined },
    ])

    const expire = (after) =>
      database.transaction(async (tx) => {
        const next = await deviceOutbox().expire(tx, after)
        const acks = await tx.find(actionAcks, ['subject'], [[1]])
        return { next, expired: acks.map(({ decision_id }) => decision_id).sort() }
      })
    expect(await expire('')).toEqual({ next: first.next, expired: RARE.slice(0, 2).map(idOf) })
    expect(await expire(first.next)).toEqual({ next: undefined, expired: RARE.map(idOf) })
  })

  it.skipIf(isMissing)(
    'finds new actions of people without a device at once, and old ones by a sweep',
    async () => {
      const database = await open()
      const queue = { target: 'app', action_type: 'banner' }
      const action = (number, isRare, due_at = NOW - DAY + number) => {
        return {
          ...blank(outbox),
          ...queue,
          decision_id: idOf(number),
          state: 'pending',
          subject: isRare ? 2 : 1,
          due_at,
        }
      }
      const add = (...rows) => database.transaction((tx) => tx.insert(outbox, rows))
      await database.transaction((tx) => tx.insert(devices, [{ ...blank(devices), subject: 1 }]))
      await add(...rowsOf(outbox, action), action(ROWS, true, NOW))

      const search = new DevicelessSearch()
      const deliver = (now) =>
        database.transaction(async (tx) => {
          const ids = (await search.firstDue(tx, [queue], 10, now)).map(({ decision_id }) => [decision_id])
          await tx.remove(outbox, ['decision_id'], ids)
          return ids.flat().map(Number)
        })
      const rounds = async (now) => [
        await deliver(now),
        await deliver(now),
        await deliver(now),
        await deliver(now),
      ]
      expect(await rounds(NOW)).toEqual([[...RARE.slice(0, 3), ROWS], [], [ROWS - 1], []])

      await add(action(0, true), action(ROWS, true, NOW + 1))
      expect(await rounds(NOW + MINUTE - 1)).toEqual([[ROWS], [], [], []])
      expect(await rounds(NOW + MINUTE)).toEqual([[0], [], [], []])
      // The clock steps back.
      await add(action(0, true))
      expect(await deliver(NOW)).toEqual([0])
    },
  )
})

// A new index can take a query over, which then reads the whole table for every span.
it('lets no index draw SQLite away from a span', async () => {
  const connection = new SqliteConnection(':memory:', false)
  const [link, plans] = [linkInThread(connection), []]
  const call = (method, sql, parameters) => {
    if (method === 'query' && /^select .*"(decision|device)_id" > \?/s.test(sql))
      plans.push(
        ...connection.query(`explain query plan ${sql}`, parameters).rows.map(({ detail }) => detail),
      )
    return link.call(method, sql, parameters)
  }
  const database = sqliteOver(':memory:', { ...link, call })
  onTestFinished(() => database.close())
  await migrate(database, SCHEMAS, 'it')
  const queue = { state: 'pending', target: 'app', action_type: 'banner', ready_at: NOW }
  await database.transaction((tx) =>
    tx.insert(
      outbox,
      rowsOf(outbox, (number) => ({ ...queue, decision_id: idOf(number) })),
    ),
  )

  await listDecisions(database, { after: '', rule: 'rare', dry_run: 'pulse/beta' })
  await listActions(database, { after: '', state: 'pending', target: 'app', rule: 'rare' })
  await database.transaction((tx) => lockEnrolledBy(tx, 'leaked', 0, ''))
  await database.transaction((tx) => deviceOutbox().expire(tx, ''))
  expect(plans.length).toBeGreaterThanOrEqual(8)
  expect(plans.filter((plan) => !/^SEARCH .*\((decision|device)_id>\?/.test(plan))).toEqual([])
})
