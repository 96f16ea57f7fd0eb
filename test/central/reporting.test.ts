import { randomBytes } from 'node:crypto'
import pg from 'pg'
import { expect, it, onTestFinished } from 'vitest'
import { shopBundle } from '../support/bundles.ts'
import { Federation } from '../support/federation.ts'
import { DATABASES } from '../support/postgres.ts'

const postgres = DATABASES.find(({ name }) => name === 'PostgreSQL')

async function connect(url, username) {
  const client = new pg.Client(Object.assign(new URL(url), username && { username, password: 'test' }).href)
  await client.connect()
  return client
}

async function query(url, text, username) {
  const client = await connect(url, username)
  return (await client.query(text).finally(() => client.end())).rows
}

it.skipIf(postgres.isMissing)(
  "a BI tool's role reads views that follow the bundle, and nothing else",
  async () => {
    const urls = await postgres.urls()
    const role = `pulse_bi_${randomBytes(6).toString('hex')}`
    await query(urls.database, `create role ${role} login password 'test'`)
    onTestFinished(() => query(urls.database, `drop owned by ${role}; drop role ${role}`))
    const asRole = (text, url = urls.database) => query(url, text, role).catch(({ code }) => code)

    const federation = await Federation.found({ urls })
    let central = await federation.central({ central: { reporting_role: role } })
    await federation.publish(central, shopBundle())
    await federation.decide(central, 2)
    await expect
      .poll(() => asRole('select count(*) from pulse_reporting.pulse_decisions'))
      .toEqual([{ count: '2' }])
    const orders = () => asRole('select * from pulse_reporting.pulse_event_shop_order')
    expect(await orders()).toHaveLength(4)
    expect(JSON.stringify(await orders())).not.toContain('person-')

    const DENIED = '42501'
    for (const url of Object.values(urls)) {
      const tables = await query(url, "select tablename from pg_tables where schemaname = 'public'")
      const reads = tables.map(
        ({ tablename }) =>
          `begin perform from ${tablename}; raise '${tablename}'; exception when insufficient_privilege then null; end;`,
      )
      expect([tables.length > 3, await asRole(`do $$ begin ${reads.join(' ')} end $$`, url)]).toEqual([
        true,
        [],
      ])
    }
    expect(await asRole('delete from pulse_reporting.pulse_decisions')).toBe(DENIED)
    expect(await asRole('create table pulse_reporting.mine ()')).toBe(DENIED)

    const withNote = shopBundle((shop) => {
      shop.events.order.fields.channel = { type: 'string', pii: false }
    })
    await federation.publish(central, withNote)
    await expect.poll(async () => (await orders())[0]).toHaveProperty('channel')

    // Any role may make a temporary view, which holds up the replacement of the one that it reads.
    const tool = await connect(urls.database, role)
    await tool.query('create temporary view mine as table pulse_reporting.pulse_event_shop_order')
    const withCoupon = shopBundle(({ events }) => {
      for (const name of ['channel', 'coupon']) events.order.fields[name] = { type: 'string', pii: false }
    })
    await federation.publish(central, withCoupon)
    await expect.poll(orders).toBe(DENIED)
    await expect(tool.query('table mine')).rejects.toMatchObject({ code: DENIED })
    await tool.query('drop view mine').finally(() => tool.end())

    await central.stop()
    await query(urls.database, `grant select on subjects to ${role}`)
    central = await federation.central({ central: { reporting_role: role } })
    await expect.poll(central.problems).toContain('views_failing')
    expect((await orders())[0]).toHaveProperty('coupon')
    await central.stop()
    await federation.central()
    await expect.poll(orders).toBe('42P01')
  },
)
