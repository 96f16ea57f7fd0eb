import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, it } from 'vitest'
import { DAY, HOUR, instant } from '../../protocols/time.ts'
import { grant, order, shopFiles } from '../support/bundles.ts'
import { dataOut, outBundle, synced } from '../support/data-out.ts'
import { DATABASES } from '../support/postgres.ts'
import { startDev } from '../support/processes.ts'
import { pulse } from '../support/programs.ts'
import { scratch } from '../support/scratch.ts'

const member = (name) => [grant(name), order(name, 'a', 500)]
const revoke = (identity, purpose) => ({ identity, consent: { [purpose]: false } })

async function setUp(urls, options) {
  const world = await dataOut({ urls: await urls(), bundle: outBundle(synced), ...options })
  const { federation, crm } = world
  const messages = async () =>
    (await federation.rows('outbox')).filter((row) => row.rule_id === '(cohort sync)')
  return Object.assign(world, {
    messages,
    holds: (...identities) => expect.poll(crm.identities).toEqual(identities),
    /** Waits for a whole run that begins after this call. */
    async sync() {
      world.nextRun()
      const isDone = ({ began_at, after_subject }) => began_at === federation.now && after_subject === null
      await expect.poll(async () => (await federation.rows('cohort_runs')).some(isDone)).toBe(true)
    },
    settled: () => expect.poll(messages).toEqual([]),
  })
}

describe.for(DATABASES)('cohort sync on $name', ({ name, isMissing, urls }) => {
  const test = it.skipIf(isMissing)

  test('tells who enters, and who leaves by revocation, erasure and the passing of time', async () => {
    const world = await setUp(urls)
    const { federation, crm, post, sync, holds } = world
    await post(...['ann', 'bob', 'cat', 'dan', 'shy'].flatMap(member), revoke('shy', 'offers'), grant('new'))
    await sync()
    await holds('ann', 'bob', 'cat', 'dan')
    const dan = crm.got.find(({ identity }) => identity === 'dan')

    // None of these waits for the next run.
    await post(revoke('bob', 'offers'), revoke('cat', 'analytics'))
    await holds('ann', 'dan')
    await world.erase('dan')
    await holds('ann')
    expect(crm.got.at(-1)).toMatchObject({ subject_id: dan.subject_id, params: dan.params })
    expect(crm.got.at(-1)).not.toHaveProperty('identity')
    await world.settled()
    expect(JSON.stringify(await federation.rows('cohort_members'))).not.toContain(dan.subject_id)

    await world.rotate()
    await sync()
    federation.now += 31 * DAY
    await holds()
    expect(crm.reasons()).toEqual(['revocation', 'revocation', 'erasure', 'definition'])
    await post(order('ann', 'b', 900))
    await sync()
    await holds('ann')
    expect(crm.got).toHaveLength(9)
    expect(JSON.stringify(crm.got)).not.toContain('shy')
  })

  test('tells that a merged person has left, and that the two together have entered', async () => {
    const { crm, post, sync, holds } = await setUp(urls)
    await post(...member('old'), grant('ann'))
    await sync()
    await holds('old')
    await post({ identity: 'ann', merge: { from: 'old' } })
    await holds()
    await sync()
    await holds('ann')
    expect(crm.reasons()).toEqual(['merge'])
  })

  test('keeps the order for one member while the webhook is slow or down', async () => {
    const world = await setUp(urls)
    const { federation, crm, post, sync, holds, messages } = world
    const { promise: answer, resolve } = Promise.withResolvers()
    crm.answer = () => answer
    await post(...member('ann'), ...member('bob'))
    await sync()
    await expect.poll(async () => (await messages()).filter(({ claim }) => claim)).toHaveLength(2)
    await post(revoke('ann', 'offers'))
    await world.erase('bob')
    resolve(204)
    await expect.poll(crm.reasons).toEqual(['revocation'])
    await sync()
    await expect.poll(crm.reasons).toEqual(['revocation', 'erasure'])
    await holds()

    // A retry of the older message must not arrive after the newer one.
    crm.answer = () => 503
    await post(...member('cat'))
    await sync()
    await expect.poll(messages).toMatchObject([{ attempts: 1, claim: null }])
    crm.answer = () => 204
    await post(revoke('cat', 'offers'))
    await expect.poll(crm.reasons).toHaveLength(3)
    federation.now += HOUR
    await sync()
    await world.settled()
    expect(crm.got.filter(({ identity }) => identity === 'cat')).toMatchObject([
      { action_type: 'cohort_left' },
    ])
  })

  test('puts the webhook right after a restore, on request, and when the sync ends', async () => {
    const world = await setUp(urls)
    const { federation, crm, post, sync, holds } = world
    await post(...['ann', 'bob'].flatMap(member))
    await sync()
    await world.settled()
    const backup = await world.backUp()
    await post(...member('lost'), revoke('bob', 'offers'))
    await sync()
    await holds('ann', 'lost')
    await world.restore(backup, await urls())
    await world.recover()
    await expect.poll(() => crm.got.map(({ action_type }) => action_type)).toContain('cohort_resynced')
    await world.settled()
    await holds('ann')

    crm.members.clear()
    expect((await world.run('cohort resync big')).code).toBe(0)
    await holds('ann')

    await federation.publish(world.central, outBundle())
    await holds()
    expect(crm.reasons().at(-1)).toBe('sync_ended')
    await world.settled()
    federation.now += 2 * HOUR
    await expect.poll(() => federation.rows('cohort_runs')).toEqual([])
    expect(await federation.rows('cohort_members')).toEqual([])
  })

  test('sends each of many people once', async () => {
    const world = await setUp(urls)
    if (name === 'PostgreSQL') await world.addReplica()
    const people = Array.from({ length: 600 }, (_, index) => `person-${index}`).sort()
    for (const some of [people.slice(0, 300), people.slice(300)]) await world.post(...some.flatMap(member))
    await world.sync()
    await world.holds(...people)
    await world.sync()
    await world.settled()
    expect(world.crm.got).toHaveLength(600)
  })
})

describe('cohort sync', () => {
  const urls = async () => ({})

  it('reaches the webhook of `pulse dev`, with the members that the commands list and export', async () => {
    const files = shopFiles((shop) => {
      shop.cohorts = { big: { definition: 'subject.features.spend@v1 >= 500' } }
      shop.cohorts.big.sync = { purpose: 'offers' }
    })
    const dev = await startDev('--bundle', scratch(files), '--edges', 1)
    const input = [...member('ann'), grant('bob'), order('bob', 'a')]
      .map((each) => JSON.stringify(each))
      .join('\n')
    expect((await dev.via(dev.central, ['emit', '-', '--key', dev.keys.service], { input })).code).toBe(0)
    const run = (line) => pulse([...line.split(' '), '--dir', dev.central.dir])
    expect((await run('cohort members big --identities --reason letter')).stdout).toBe('ann\n')
    const id = (await run('cohort members big')).stdout.trim()
    expect((await run('export events')).lines).toContainEqual(
      expect.objectContaining({ subject_id: id, fields: { cents: 500 } }),
    )
    await run('cohort resync big')
    await expect.poll(() => readFileSync(join(dev.dir, 'actions.ndjson'), 'utf8')).toContain(id)
  })

  it('never names someone who revoked or was erased before the webhook heard of them', async () => {
    const world = await setUp(urls, { target: { cohorts: ['other'] } })
    await world.post(...['ann', 'bob', 'cat'].flatMap(member))
    await world.sync()
    await expect
      .poll(() => world.central.status().warnings.map(({ code }) => code))
      .toContain('target_unconfigured')
    const [{ decision_id }] = await world.messages()
    expect((await world.run(`action show ${decision_id}`)).json).toMatchObject({
      action_type: 'cohort_entered:big',
    })
    await world.post(revoke('ann', 'analytics'))
    await world.erase('bob')
    await expect.poll(world.messages).toMatchObject([{ action_type: 'cohort_entered:big' }])
  })

  it('waits during a halt, and gives a marketing target no other pseudonym', async () => {
    const world = await setUp(urls, { target: { identity: false, pseudonym: 'marketing' } })
    const { federation, central, crm } = world
    await world.post(...member('ann'))
    await world.sync()
    await expect.poll(() => crm.members.size).toBe(1)
    await federation.publish(central, undefined)
    await world.erase('ann')
    expect((await central.admin('/api/actions')).actions).toMatchObject([{ waiting_for: 'halted' }])
    await federation.publish(central, outBundle(synced))
    world.nextRun()
    await expect.poll(() => crm.members.size).toBe(0)
    expect(crm.got.map(({ subject_id }) => subject_id)).toEqual([expect.stringMatching(/^mkt_/), null])
    expect(JSON.stringify(crm.got)).not.toMatch(/subj_|ann"/)
  })

  it('sends someone again who consents again', async () => {
    const { federation, post, sync, holds } = await setUp(urls)
    await post(...member('ann'))
    await sync()
    await post(revoke('ann', 'offers'))
    await holds()
    federation.now += 1000
    await post(grant('ann', { changed_at: instant(federation.now) }))
    await sync()
    await holds('ann')
  })
})
