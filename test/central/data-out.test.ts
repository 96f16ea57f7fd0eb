import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, it } from 'vitest'
import { Targets } from '../../central/actions/dispatch/config.ts'
import { targetNameOf } from '../../central/actions/dispatch/queues.ts'
import { diffBundles, diffFromNothing } from '../../contracts/evolution/diff.ts'
import { grant, order } from '../support/bundles.ts'
import { dataOut, outBundle, synced } from '../support/data-out.ts'
import { DATABASES } from '../support/postgres.ts'
import { scratch } from '../support/scratch.ts'

describe.for(DATABASES)('data out of $name', ({ isMissing, urls }) => {
  it.skipIf(isMissing)('goes only to the roles that may have it, on the record', async () => {
    const world = await dataOut({ urls: await urls(), bundle: outBundle(synced) })
    const { federation, central, post, run, crm } = world
    const guest = { anonymous_id: 'g1' }
    const people = ['ann', '=cmd()', guest]
    await post(
      ...people.flatMap((each) => [grant(each), order(each, 'a', 500)]),
      grant('bob'),
      order('bob', 'a'),
    )
    await post({ identity: guest, consent: { offers: false } })
    const tokenFor = async (role) =>
      (await central.admin('/api/tokens', 'POST', { name: role, roles: [role] })).token
    const [developer, exporter, identifier] = [
      await tokenFor('developer'),
      await tokenFor('export'),
      await tokenFor('identify'),
    ]
    const identities = 'cohort members big --identities --reason letter'
    const refused = [
      ['cohort members big', developer],
      ['export events', developer],
      ['export decisions', identifier],
      [identities, exporter],
    ]
    for (const [line, token] of refused) expect(await run(line, token)).toMatchObject({ code: 1, stdout: '' })
    expect((await run('cohort members big --identities', identifier)).code).toBe(2)
    expect((await run('cohort members bog')).stderr).toContain('did you mean "big"')

    await world.agree()
    const big = world.warehouses.events.rows.filter(({ fields }) => fields.cents === 500)
    const listed = (await run('cohort members big', exporter)).lines
    expect(new Set(listed)).toEqual(new Set(big.map(({ subject_id }) => ({ subject_id }))))
    // In the order of the pseudonyms, the two lists could be joined line by line.
    expect((await run(identities, identifier)).lines).toEqual([
      guest,
      { identity: '=cmd()' },
      { identity: 'ann' },
    ])
    const file = join(scratch(), 'list.csv')
    expect((await run(`${identities} --purpose offers --out ${file}`)).json).toEqual({ file, members: 2 })
    expect(readFileSync(file, 'utf8').split('\n').sort()).toEqual([
      '',
      "'=cmd(),",
      'ann,',
      'identity,anonymous_id',
    ])

    const bodies = (await federation.rows('audit_records')).map(({ body }) => JSON.parse(body))
    for (const body of [
      { kind: 'cohort.identified', cohort: 'big', actor: 'identify', reason: 'letter' },
      { kind: 'cohort.listed', actor: 'export' },
      { kind: 'data.bulk_exported', exported: 'events', actor: 'owner' },
    ])
      expect(bodies).toContainEqual(expect.objectContaining(body))

    world.nextRun()
    await expect.poll(crm.identities).toEqual(['=cmd()', 'ann'])
    await post({ identity: '=cmd()', consent: { offers: false } })
    await world.erase('ann')
    await expect.poll(() => crm.reasons().sort()).toEqual(['erasure', 'revocation'])
    await world.agree()
  })
})

describe("a cohort's sync", () => {
  const syncing = (sync) => () => outBundle((shop) => Object.assign(shop.cohorts.big, { sync }))

  it('needs a purpose of the bundle', () => {
    for (const sync of [true, null, {}]) expect(syncing(sync)).toThrow(/purpose/)
    expect(syncing({ purpose: 'ofers' })).toThrow('did you mean "offers"')
    expect(syncing({ purpose: 'offers', cron: 'hourly' })).toThrow('five fields')
  })

  it('is shown to the signers', () => {
    const [plain, bundle] = [outBundle(), outBundle(synced)]
    for (const { changes } of [diffBundles(plain, bundle), diffFromNothing(bundle)])
      expect(changes).toMatchObject([{ code: 'synced', verdict: 'review', name: 'cohort big' }])
    expect(diffBundles(bundle, syncing({ purpose: 'ops' })()).changes).toMatchObject([
      { code: 'sync_changed' },
    ])
  })

  it('goes to a webhook, and never to a mail server', () => {
    const webhook = { type: 'webhook', url: 'https://example.com', secret: { env: 'SECRET' } }
    const smtp = { type: 'smtp', host: 'example.com', from: 'shop@example.com' }
    const routed = (targets, action_type = 'cohort_left:big') =>
      targetNameOf(Targets.parse(targets), { target: 'external_provider', action_type })
    const crm = { ...webhook, cohorts: ['big'] }
    expect(routed({ external_provider: webhook, crm })).toBe('crm')
    expect(routed({ external_provider: webhook })).toBe('external_provider')
    expect(routed({ external_provider: smtp })).toBeUndefined()
    expect(routed({ external_provider: crm }, 'send_email')).toBeUndefined()
    expect(() => Targets.parse({ crm, ads: crm })).toThrow('the cohort big already goes to crm')
  })
})

it("a sparse cohort's identities do not follow the pages of its pseudonyms", async () => {
  const { post, run } = await dataOut({ bundle: outBundle(synced) })
  await post(grant('zoe'), order('zoe', 'a', 500))
  await post(...Array.from({ length: 500 }, (_, index) => grant(`other-${index}`)))
  await post(grant('ann'), order('ann', 'a', 500))
  const { lines } = await run('cohort members big --identities --reason letter')
  expect(lines).toEqual([{ identity: 'ann' }, { identity: 'zoe' }])
})
