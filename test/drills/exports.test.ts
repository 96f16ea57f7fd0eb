import { execFileSync } from 'node:child_process'
import { existsSync, readFileSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import Sqlite from 'better-sqlite3'
import { parse } from 'csv-parse/sync'
import pg from 'pg'
import { describe, expect, it, onTestFinished } from 'vitest'
import { prune } from '../../central/analytics/exports/cursors.ts'
import { DAY, instant } from '../../protocols/time.ts'
import { grant, order, renaming } from '../support/bundles.ts'
import { dataOut, outBundle, Warehouse } from '../support/data-out.ts'
import { TOKEN } from '../support/federation.ts'
import { DATABASES } from '../support/postgres.ts'
import { scratch } from '../support/scratch.ts'

const shopper = (name) => [grant(name), order(name, 'a', 300), order(name, 'b', 400)]
const crash = (identity, event_id) => ({ identity, event_type: 'shop.crash', event_id, fields: {} })
const revoke = (identity, change_id = 'no') => ({ identity, consent: { analytics: false }, change_id })
const outline = (lines) => lines.slice(0, -1).map(({ reason, event_id }) => reason ?? event_id)
const pruned = ({ federation }) =>
  prune({ transaction: (work) => federation.inDatabase(work) }, federation.now)

describe.for(DATABASES)('a warehouse that follows central on $name', ({ name, isMissing, urls }) => {
  const test = it.skipIf(isMissing)

  test('equals it after late events, revocations, erasures and expiry', async () => {
    const world = await dataOut({ urls: await urls() })
    const { federation, post, agree, warehouses } = world
    expect(outline(await agree())).toEqual([])
    await post(...['ann', 'bob', 'cat'].flatMap(shopper), crash('bob', 'c'))
    expect(await agree()).toHaveLength(8)
    expect(outline(await agree())).toEqual([])

    await post(order('ann', 'old', 1, { emitted_at: instant(federation.now - 80 * DAY) }))
    expect(outline(await agree())).toEqual(['old'])

    // What was sent after the revocation must outlive it, although both are in one export.
    await post(revoke('bob'))
    federation.now += 1000
    await post(grant('bob', { changed_at: instant(federation.now) }), order('bob', 'again'))
    expect(outline(await agree())).toEqual(['revocation', 'c', 'again'])
    expect(warehouses.decisions.rows.map(({ params }) => params.cents).sort()).toEqual([400, 400, undefined])

    // The newest rows go, and their positions must not be given to the next.
    await post(order('cat', 'last'))
    await agree()
    await world.erase('cat')
    await post(order('ann', 'next'))
    expect(outline(await agree())).toEqual(['erasure', 'next'])

    await world.pass(20)
    expect(outline(await agree())).toEqual(['expiry'])
    expect(warehouses.events.rows.map(({ event_id }) => event_id).sort()).toEqual([
      'a',
      'again',
      'b',
      'c',
      'next',
    ])
  })

  test('loses its decisions when they expire, and starts over from a cursor that has expired', async () => {
    const world = await dataOut({ urls: await urls() })
    await world.post(...shopper('ann'))
    await world.pass(720)
    await world.agree()
    expect(world.warehouses.decisions.rows).toHaveLength(1)
    await world.pass(20)
    await pruned(world)
    expect(outline(await world.follow('decisions'))).toEqual(['expiry'])
    await world.agree()

    await world.post(...shopper('bob'))
    await world.agree()
    await world.erase('bob')
    await pruned(world)
    expect(await world.federation.rows('deletions')).toContainEqual(
      expect.objectContaining({ reason: 'erasure' }),
    )
    await world.pass(31)
    await pruned(world)
    expect(await world.federation.rows('deletions')).toEqual([])
    expect(outline(await world.agree())).toEqual(['reset'])
  })

  test('equals it after a rotation of the salt, and after a restore', async () => {
    const world = await dataOut({ urls: await urls() })
    await world.post(...['ann', 'bob'].flatMap(shopper))
    await world.agree()
    await world.rotate()
    expect(outline(await world.agree())).toEqual(['reset', 'a', 'b', 'a', 'b'])
    expect(outline(await world.agree())).toEqual([])

    // One cursor is in the backup, and the other is not.
    const early = new Warehouse()
    early.load(await world.exported('events'))
    const backup = await world.backUp()
    await world.post(...shopper('cat'))
    await world.erase('bob')
    await world.agree()
    await world.restore(backup, await urls())
    expect(await world.run('export events')).toMatchObject({ code: 3, stdout: '' })
    await world.recover()
    await world.post(...shopper('dan'))
    expect(outline(await world.agree())).toEqual(['reset', 'a', 'b', 'a', 'b'])
    early.load(await world.exported('events', early.cursor))
    expect(early.rows).toEqual(world.warehouses.events.rows)
  })

  test('equals it after merges', async () => {
    const { post, agree, warehouses, erase } = await dataOut({ urls: await urls() })
    const merge = (from, identity) => ({ identity, merge: { from } })
    await post(...['ann', 'bob', 'cat', 'dan'].flatMap(shopper), order('bob', 'own'))
    await agree()
    await post(order('bob', 'new'), merge('bob', 'ann'), merge('ann', 'cat'), order('bob', 'after'))
    expect(outline(await agree()).slice(0, 2)).toEqual(['merge', 'merge'])
    expect(new Set(warehouses.events.rows.map(({ subject_id }) => subject_id)).size).toBe(2)
    await post(merge('cat', 'dan'))
    await erase('bob')
    await agree()
    expect([warehouses.events.rows, warehouses.decisions.rows]).toEqual([[], []])
  })

  test('keeps both of two events that merged people sent under one id', async () => {
    const { federation, post, agree, warehouses } = await dataOut({ urls: await urls() })
    await post(...shopper('ann'), grant('bob'), order('bob', 'a', 300), order('bob', 'b', 5))
    await agree()
    await post({ identity: 'ann', merge: { from: 'bob' } })
    await agree()
    const { rows } = warehouses.events
    expect(rows.map(({ fields }) => fields.cents)).toEqual([300, 400, 5])
    const decided = (await federation.rows('decisions')).map(({ event_id }) => event_id)
    expect(decided.sort()).toEqual(['b', rows[2].event_id])
  })

  test('loses the events of a purpose whose refusal was inherited, until the person consents again', async () => {
    const { federation, post, agree, follow, exported, warehouses } = await dataOut({ urls: await urls() })
    await post(...shopper('ann'), crash('ann', 'c'), grant('bob'), revoke('bob'))
    await agree()
    await post({ identity: 'ann', merge: { from: 'bob' } })
    await follow('events')
    expect(warehouses.events.rows.map(({ event_id }) => event_id)).toEqual(['c'])
    expect(outline(await exported('events'))).toEqual(['c'])
    federation.now += 1000
    await post(grant('ann', { changed_at: instant(federation.now) }))
    expect(outline(await agree())).toEqual(['a', 'b', 'c'])
  })

  test("gets a type's rows again when the bundle renames or hides a field, and not for a new one", async () => {
    const coupon = (pii) => (shop) =>
      Object.assign(shop.events.order.fields, { coupon: { type: 'string', pii } })
    const world = await dataOut({ urls: await urls() })
    const { federation, central, post, follow, warehouses } = world
    const under = async (...edits) => {
      const bundle = outBundle((shop) => {
        shop.rules = []
        for (const edit of edits) edit(shop)
      })
      await federation.publish(central, bundle)
      const lines = await follow('events')
      const fresh = new Warehouse()
      fresh.load(await world.exported('events'))
      expect(warehouses.events.rows).toEqual(fresh.rows)
      return outline(lines)
    }
    await post(grant('ann'), order('ann', 'a'), crash('ann', 'c'))
    await follow('events')
    expect(await under(coupon(false))).toEqual([])
    await post(order('ann', 'b', 0, { fields: { cents: 5, coupon: 'ANN-MILLER' } }))
    expect(await under(coupon(false), renaming('total', ['cents']))).toEqual(['reset', 'a', 'b'])
    expect(warehouses.events.rows[1].fields).toEqual({ total: 5, coupon: 'ANN-MILLER' })
    expect(await under(coupon(true))).toEqual(['reset', 'a', 'b'])
    expect(warehouses.events.rows[1].fields).toEqual({ cents: 5 })
    await world.pass(1)
    await world.pass(8)
    await world.agree()
  })

  test('equals it when people come and go while exports of many pages run', async () => {
    const world = await dataOut({ urls: await urls() })
    const { post, follow, federation } = world
    const replica = name === 'PostgreSQL' ? await world.addReplica() : world.central
    let isDone = false
    const write = async (node, prefix) => {
      for (let round = 0; round < 8; round++) {
        const people = Array.from({ length: 80 }, (_, index) => `${prefix}-${round}-${index}`)
        const before = `${prefix}-${round - 1}`
        await federation.post(node, [
          ...people.flatMap(shopper),
          revoke(`${before}-1`),
          order(`${before}-3`, 'c'),
        ])
        await world.erase(`${before}-2`)
      }
    }
    await post(...shopper('ann'))
    const writing = Promise.all([write(world.central, 'p'), write(replica, 'q')]).finally(() => {
      isDone = true
    })
    for (let round = 0; !isDone && round < 1000; round++)
      await follow(round % 2 ? 'decisions' : 'events', round % 3 ? replica : undefined)
    await writing
    await world.agree()
    const fresh = new Warehouse()
    fresh.load(await world.exported('events'))
    expect([fresh.rows.length > 2000, fresh.rows]).toEqual([true, world.warehouses.events.rows])
  })
})

const postgres = DATABASES.find(({ name }) => name === 'PostgreSQL')

it.skipIf(postgres.isMissing)(
  'misses no event of a replica that commits after a later one, and holds neither up',
  async () => {
    const urls = await postgres.urls()
    const world = await dataOut({ urls })
    const { federation, central } = world
    const replica = await world.addReplica()
    await world.post(grant('ann'), grant('bob'), grant('cat'), order('cat', 'first'))
    await world.agree()

    // A trigger stops the replica after its event has drawn a position.
    const client = new pg.Client(urls.database)
    await client.connect()
    onTestFinished(() => client.end())
    await client.query(`
    select pg_advisory_lock(7);
    create function stall() returns trigger language plpgsql as
      'begin perform pg_advisory_xact_lock(7); return null; end';
    create trigger stall after insert on events for each row when (new.event_id = 'slow') execute function stall()`)
    const slow = federation.post(replica, [order('ann', 'slow')])
    const waiters = "select from pg_locks where locktype = 'advisory' and objid = 7 and not granted"
    await expect.poll(async () => (await client.query(waiters)).rowCount).toBe(1)
    expect((await federation.post(central, [order('bob', 'fast')])).outcomes).toEqual(['accepted'])

    const following = world.follow('events')
    await expect
      .poll(async () => (await federation.rows('export_cursors')).map(({ state }) => state))
      .toContain('null')
    expect((await federation.post(central, [order('cat', 'meanwhile')])).outcomes).toEqual(['accepted'])
    await client.query('select pg_advisory_unlock(7)')
    expect((await slow).outcomes).toEqual(['accepted'])
    expect(outline(await following).slice(0, 2)).toEqual(['slow', 'fast'])
    await world.agree(replica)
  },
)

describe('pulse export', () => {
  it("feeds the guide's loader, and keeps text from becoming a formula", async () => {
    const world = await dataOut()
    const dir = scratch()
    const [file, cursor] = [(name) => join(dir, name), join(dir, 'events.cursor')]
    const guide = readFileSync('docs/guides/developers/data-out.md', 'utf8')
    writeFileSync(file('load.py'), /```python\n(# load\.py.*?)```/s.exec(guide)[1])
    const load = async (name) => {
      const { json } = await world.run(`export events --cursor-file ${cursor} --out ${file(name)}`)
      execFileSync('python3', ['load.py'], { cwd: dir, input: readFileSync(file(name)) })
      return json
    }
    const ids = ['=1+1', '+1', '-1', '@a', "'=1+1", 'a;=b', 'x,"y"', 'Zoë\u2028']
    await world.post(...shopper('bob'), grant('ann'), ...ids.map((id) => order('ann', id)))
    expect(await load('1.ndjson')).toMatchObject({ upserts: 10, deletes: 0 })
    await world.erase('bob')
    expect(await load('2.ndjson')).toMatchObject({ upserts: 0, deletes: 1 })
    const database = new Sqlite(file('warehouse.db'), { readonly: true })
    expect(database.prepare('select event_id from events').pluck().all().sort()).toEqual(ids.toSorted())
    database.close()
    expect(statSync(file('1.ndjson')).mode & 0o777).toBe(0o600)

    await world.run(`export events --out ${file('all.csv')}`)
    const text = readFileSync(file('all.csv'), 'utf8')
    const rows = parse(text, { columns: true })
    expect(rows.flatMap(Object.values).filter((cell) => /^[=+\-@]/.test(cell))).toEqual([])
    expect(text).toContain('"a;=b"')
    expect(rows.slice(0, -1).map(({ event_id }) => event_id.replace(/^'/, ''))).toEqual(ids)
    expect([JSON.parse(rows[0].fields), rows.at(-1).op]).toEqual([{ cents: 100 }, 'cursor'])

    // An export that fails leaves the cursor where it was.
    const before = readFileSync(cursor, 'utf8')
    expect((await world.run(`export events --cursor-file ${cursor} --out ${file('1.ndjson')}`)).code).toBe(1)
    expect((await world.run(`export decisions --cursor-file ${cursor} --out ${file('3')}`)).code).toBe(2)
    expect([readFileSync(cursor, 'utf8'), existsSync(file('3'))]).toEqual([before, false])
    expect((await world.run('export events --cursor 12')).stderr).toContain('the last line of an export')
  })

  it('sends nothing more of a person who is erased while a slow reader is halfway', async () => {
    const wide = (shop) => Object.assign(shop.events.order.fields, { text: { type: 'string', pii: false } })
    const world = await dataOut({ bundle: outBundle(wide) })
    const fields = { cents: 1, text: 'x'.repeat(3000) }
    await world.post(grant('ann'))
    for (let round = 0; round < 50; round++)
      await world.post(
        ...Array.from({ length: 150 }, (_, at) => order('ann', `${round} ${at}`, 1, { fields })),
      )
    await world.post(grant('bob'), order('bob', 'planted'))

    const response = await fetch(`${world.central.adminUrl}/api/exports/events`, {
      method: 'POST',
      headers: { authorization: `Bearer ${TOKEN}`, 'content-type': 'application/json' },
      body: '{}',
    })
    expect(await world.erase('bob')).toMatchObject({ found: true })
    const lines = (await response.text()).trim().split('\n').map(JSON.parse)
    world.warehouses.events.load(lines.filter(({ op }) => op !== 'progress'))
    expect(world.warehouses.events.rows).toHaveLength(7500)
  })

  it('takes back the events that were kept without an answer, once their purpose needs one', async () => {
    const { federation, central, post, follow, warehouses } = await dataOut()
    await post(crash('ann', 'c'))
    await follow('events')
    await federation.publish(
      central,
      outBundle((shop) => Object.assign(shop.purposes.ops, { default_granted: false })),
    )
    expect(outline(await follow('events'))).toEqual(['reset'])
    expect(warehouses.events.rows).toEqual([])
  })

  it("leaves out a search's pseudonym", async () => {
    const search = (shop) =>
      Object.assign(shop.events.crash.fields, { query_hmac: { type: 'bytes(32)', pii: false } })
    const world = await dataOut({ bundle: outBundle(search) })
    await world.post({ ...crash('ann', 'c'), fields: { query_hmac: 'A'.repeat(43) } })
    expect((await world.exported('events'))[0].fields).toEqual({})
  })
})
