import { writeFileSync } from 'node:fs'
import { describe, expect, it, onTestFinished } from 'vitest'
import { LISTED_AS } from '../../central/people/identity/callers.ts'
import { IdentityNodeConfig, startIdentityNode } from '../../central/people/identity/node.ts'
import { callerListOf } from '../../central/people/identity/protocol.ts'
import { grant, order } from '../support/bundles.ts'
import { clientsOf } from '../support/clients.ts'
import { desk } from '../support/commands.ts'
import { Device } from '../support/devices.ts'
import { TOKEN } from '../support/federation.ts'
import { smtpServer } from '../support/outbound.ts'
import { guest, joining, peopleAt, peopleBundle } from '../support/people.ts'
import { DATABASES } from '../support/postgres.ts'
import { filesHolding } from '../support/processes.ts'
import { seedOf } from '../support/records.ts'
import { started } from '../support/retention.ts'
import { scratch } from '../support/scratch.ts'

const NAME = 'Zebediah'
const named = (identity, first_name, extra) => ({ identity, profile: { first_name }, ...extra })
const valuesIn = ({ profile }) =>
  Object.fromEntries(Object.entries(profile).map(([name, { value }]) => [name, value]))

async function withMail(urls, { central, ...options } = {}) {
  const box = await smtpServer()
  const mail = {
    type: 'smtp',
    host: '127.0.0.1',
    port: box.port,
    from: 'shop@shop.example',
    actions: ['mail'],
  }
  const world = await peopleAt(urls, { central: { targets: { mail }, ...central }, ...options })
  const mailTo = async (identity) => {
    const { length } = box.got
    await world.issue('mail', identity)
    await expect.poll(() => box.got.length).toBe(length + 1)
    return box.got.at(-1)
  }
  return Object.assign(world, { mailTo })
}

describe.for(DATABASES)('a profile, on $name', ({ isMissing, urls }) => {
  const test = it.skipIf(isMissing)

  test('greets by name, and leaves the name in no file, table or log of central or of an edge', async () => {
    const { federation, central, dir, settings, held, issue, mailTo } = await withMail(urls, { isLive: true })
    const edge = await federation.edgeBeside('edge', central)
    const { run, path, keyFile } = desk(federation, edge)
    const lines = [
      ...[
        grant('ann'),
        { identity: 'ann', contact: { email: 'ann@mail.example' } },
        named('ann', `${NAME} <b>`),
      ],
      ...[order('ann', 'a'), order('ann', 'b'), named('stranger', NAME), named('ann', NAME.repeat(9))],
      { identity: 'ann', profile: { [NAME]: 'in the place of a name' } },
    ]
    writeFileSync(path('people.ndjson'), lines.map((line) => JSON.stringify(line)).join('\n'))
    const sent = await run(`emit @people.ndjson --key ${await keyFile('billing')}`)
    expect(sent.json.rejected).toEqual({ consent_missing: 1, schema_violation: 2 })
    expect(sent.stderr).toMatch(/profile.first_name: expected a string of at most 40/)
    expect(sent.stderr).not.toContain(NAME)

    const { subject, text, html } = await mailTo('ann')
    expect([subject, text.trim()]).toEqual([`Hello ${NAME} <b>.`, `Hello ${NAME} <b>.`])
    expect(html).toContain(`${NAME} &#60;b&#62;`)
    const phone = await Device.of(federation, central, 'ann')
    await issue('note', 'ann')
    expect((await phone.ask('pending', {})).actions).toHaveLength(2)
    expect((await held('ann')).profile).toEqual({ first_name: { value: `${NAME} <b>`, purpose: 'offers' } })

    for (const folder of [dir, federation.dirOf('edge'), settings.central.journal_dir])
      expect(filesHolding(folder, NAME)).toEqual([])
    const tables = await federation.inDatabase((tx) => tx.tables(), 'central', true)
    for (const { name } of tables)
      expect(JSON.stringify(await federation.rows(name)), name).not.toContain(NAME)
    expect(JSON.stringify(federation.logs)).not.toContain(NAME)

    writeFileSync(path('people.csv'), 'Identity,Offers,Profile: First Name\nbob,yes,"Nan"\ncat,yes,NULL\n')
    await run(`emit @people.csv --key ${await keyFile('billing')}`)
    expect([valuesIn(await held('bob')), valuesIn(await held('cat'))]).toEqual([{ first_name: 'Nan' }, {}])
  })

  test('ends with a revocation or an erasure, and neither a stale line nor a restore brings it back', async () => {
    const world = await peopleAt(urls)
    const { post, held, later, ask } = world
    const changed_at = later()
    const people = ['ann', 'bob', 'cat', 'dan', 'eve']
    const file = people.flatMap((identity) => [
      grant(identity),
      { identity, profile: { first_name: NAME, city: 'Oslo' }, changed_at },
    ])
    await post(...file)
    const backup = await world.backUp()
    later()
    await post(
      { identity: 'ann', consent: { offers: false } },
      named('dan', null),
      named('eve', 'Eve', { changed_at: later() }),
    )
    await ask('subjects/withdraw', { identity: 'bob', purposes: ['offers'] })
    await ask('subjects/erase', { identity: 'cat' })
    await post(grant('ann', { changed_at: later() }))

    const check = async (eve) => {
      const outcomes = (await post(...file)).filter((_, at) => at % 2)
      expect(outcomes).toEqual(['consent_missing', 'consent_missing', 'erased', 'outdated', 'outdated'])
      for (const identity of ['ann', 'bob', 'dan'])
        expect(valuesIn(await held(identity))).toEqual({ city: 'Oslo' })
      expect(valuesIn(await held('eve'))).toEqual({ city: 'Oslo', ...eve })
    }
    await check({ first_name: 'Eve' })
    await world.restore(backup)
    await check({})
  })
})

const [{ urls: sqlite }] = DATABASES

it('works with an identity node whose list of callers is older than profiles and merges', async () => {
  const callers = { ...callerListOf(seedOf('identity')), version: 1 }
  for (const [name, caller] of Object.entries(callers.callers))
    caller.operations = caller.operations.filter((operation) => !LISTED_AS[name]?.[operation])
  const dir = scratch()
  const node = await startIdentityNode({
    ...{ dir, callers, files: [], clock: Date.now, masterKey: seedOf('master'), adminToken: TOKEN },
    config: IdentityNodeConfig.parse({ profile: 'identity', listen: '127.0.0.1:0' }),
    log: { debug() {}, info() {}, warn() {}, error() {} },
  })
  onTestFinished(node.stop)
  const world = await withMail(sqlite, { central: { identity: { url: node.url } }, isLive: true })
  const { federation, central, post, held, mailTo, ask } = world
  const { service, member } = clientsOf(federation, central)
  const [backend, phone] = [service(), await member('ann')]
  await backend.setContact('ann', { email: 'ann@mail.example' })
  await backend.setProfile('ann', { first_name: NAME, city: undefined })
  await expect(backend.setProfile('ann', { city: 'x'.repeat(70_000) })).rejects.toThrow(/at most 64 KiB/)
  await backend.flush()
  expect((await mailTo('ann')).subject).toBe(`Hello ${NAME}.`)
  const shown = new Promise((resolve) => phone.onAction('note', resolve))
  await world.issue('note', 'ann')
  expect((await shown).message.text).toBe(`Hello ${NAME}.`)
  for (const folder of [dir, world.dir]) expect(filesHolding(folder, NAME)).toEqual([])

  // The guest's name does not become the account's, and their refusal keeps the account's from being printed.
  const G = guest('g')
  await post(
    grant(G),
    { identity: G, profile: { city: 'Oslo' } },
    { identity: G, consent: { offers: false } },
  )
  await post(joining(G, 'ann'))
  await expect.poll(() => federation.rows('merges')).toMatchObject([{ is_settled: 1 }])
  expect([(await mailTo(G)).subject, valuesIn(await held(G))]).toEqual(['Hello.', { first_name: NAME }])
  await ask('subjects/withdraw', { identity: 'ann', purposes: ['offers'] })
  expect(valuesIn(await held('ann'))).toEqual({})
})

it('deletes a value that the contract has dropped, once no rollback can need it', async () => {
  const { federation, central, pass, exported } = await started({}, peopleBundle())
  await federation.post(central, [
    grant('ann'),
    { identity: 'ann', profile: { first_name: NAME, city: 'Oslo' } },
  ])
  await federation.publish(
    central,
    peopleBundle((shop) => delete shop.profile.city),
  )
  await pass(2)
  expect(valuesIn(await exported())).toEqual({ first_name: NAME, city: 'Oslo' })
  await pass(6)
  await expect.poll(async () => valuesIn(await exported())).toEqual({ first_name: NAME })
})
