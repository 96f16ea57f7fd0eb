import { copyFileSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, it } from 'vitest'
import { CentralConfig } from '../../central/config.ts'
import { restoreCentral } from '../../central/storage/backup.ts'
import { checkDatabases } from '../../cli/doctor/databases.ts'
import { openBackup } from '../../daemon/backup/backup.ts'
import { DAY, HOUR } from '../../protocols/time.ts'
import { backedUp, olga, omar, otto } from '../support/backups.ts'
import { grant, order, shopBundle } from '../support/bundles.ts'
import { desk } from '../support/commands.ts'
import { DATABASES } from '../support/postgres.ts'
import { filesHolding } from '../support/processes.ts'
import { scratch } from '../support/scratch.ts'

it('doctor advises a plain recovery after a restore, although the journal knows of later commits', async () => {
  const { federation, central, settings, take, restore } = await backedUp()
  const backup = await take()
  await federation.decide(central, 1)
  await restore(backup)
  const advised = []
  const config = CentralConfig.parse(settings.central)
  for await (const { status, message } of checkDatabases(federation.dirOf('central'), config))
    advised.push([status, message.match(/`(.*)`/)?.[1]])
  expect(advised).toEqual(Array(2).fill(['failed', 'pulse-node recover']))
})

describe.for(DATABASES)('central, restored on $name', ({ isMissing, urls }) => {
  const test = it.skipIf(isMissing)

  test('refuses to fork the log, and after recovery shows auditors the gap', async () => {
    const { federation, central, settings, take, restore } = await backedUp({
      urls: await urls(),
      isLive: true,
    })
    const edge = await federation.edgeBeside('edge', central)
    await federation.decide(central, 3)
    const survivors = await central.decisions()
    const backup = await take()
    await federation.decide(central, 3)
    expect(await central.seal()).toMatchObject({ epoch: 1, record_count: 9 })

    await restore(backup, await urls())
    const restored = await federation.central({ ...settings, peers: [edge] })
    expect(await federation.decide(restored, 4)).toMatchObject({ code: 503, reason: 'restored' })
    expect((await restored.seal()).error.code).toBe('restored')

    const gap = { epoch: 2, lost: { from: 0, to: 9 }, carried_over: 6 }
    expect(await restored.admin('/api/recover', 'POST')).toMatchObject(gap)
    await expect.poll(restored.problems).toEqual([])
    await federation.decide(restored, 4)
    await restored.seal()
    expect([restored.problems(), edge.ledger.conflicts(), (await restored.decisions()).length]).toEqual([
      [],
      [],
      7,
    ])
    expect(await restored.admin('/api/audit/recheck', 'POST')).toEqual({ records: 20 })

    const { run } = desk(federation, edge)
    expect(await run('audit verify')).toMatchObject({ code: 3, json: { epochs: 3, gaps: [gap] } })
    expect(await run('audit verify --deep --accept-gap 2')).toMatchObject({
      code: 0,
      json: { lost_epochs: [1] },
    })
    expect((await run(`audit prove ${survivors[0].decision_id} --out @receipt.json`)).json).toMatchObject({
      epoch: 2,
    })
    await run('audit export --out @log.ndjson')
    expect(await run('audit check @log.ndjson')).toMatchObject({ code: 3, json: { lost_epochs: [1] } })
  })

  test('erases again whom a restore brought back, and spares who has returned since', async () => {
    const { federation, central, settings, take, restore } = await backedUp({ urls: await urls() })
    const erase = (identity) => central.admin('/api/subjects/erase', 'POST', { identity })
    const file = (identity) => [grant(identity), order(identity, `order-of-${identity}`)]
    await federation.post(central, [...file('ann'), ...file('bob')])
    await erase('bob')
    federation.now++
    const changed_at = new Date(federation.now).toISOString()
    await federation.post(central, [grant('bob', { changed_at }), order('bob', 'new')])
    const backup = await take()
    await federation.post(central, [...file('cat'), { identity: 'cat', consent: { offers: false } }])
    await erase('ann')
    await erase('cat')

    await restore(backup, await urls())
    const restored = await federation.central(settings)
    await restored.admin('/api/recover', 'POST', { alone: true })
    await federation.publish(restored, shopBundle())
    const { outcomes } = await federation.post(restored, [...file('ann'), ...file('cat')])
    expect(outcomes).toEqual(Array(4).fill('erased'))
    expect((await federation.rows('events')).map(({ event_id }) => event_id)).toEqual(['new'])
    expect((await federation.rows('subjects')).filter(({ consent }) => consent)).toHaveLength(1)
    expect(filesHolding(federation.dirOf('central'), 'order-of-ann')).toEqual([])
  })

  test('keeps an erased person and an unsubscribed one gone when the folder is lost (scenario 20)', async () => {
    const { federation, central, settings, take, restore } = await backedUp({ urls: await urls() })
    const file = ['ann', 'bob'].flatMap((identity) => [
      grant(identity),
      { identity, contact: { email: `${identity}@example.org` } },
    ])
    await federation.post(central, file)
    const backup = await take()
    await central.admin('/api/subjects/erase', 'POST', { identity: 'ann' })
    await federation.post(central, [{ identity: 'bob', consent: { offers: false } }])

    await restore(backup, await urls())
    const restored = await federation.central(settings)
    await restored.admin('/api/recover', 'POST', { alone: true })
    await federation.publish(restored, shopBundle())
    expect((await federation.post(restored, file)).outcomes).toEqual([
      'erased',
      'erased',
      'outdated',
      'applied',
    ])
    const held = (identity) => restored.admin('/api/subjects/export', 'POST', { identity })
    expect((await held('ann')).error.code).toBe('not_found')
    expect(await held('bob')).toMatchObject({
      consent: { purposes: { analytics: true, offers: false } },
      contacts: { email: { address: 'bob@example.org' } },
    })
  })

  test('keeps the revocations made since the backup, also of people whom it has forgotten', async () => {
    const { federation, central, settings, take, restore } = await backedUp({ urls: await urls() })
    const revoke = (identity) => ({ identity, consent: { analytics: false } })
    await federation.post(central, [
      grant('ann@example.org'),
      order('ann@example.org', 'a'),
      grant('bob'),
      order('bob', 'a'),
    ])
    const backup = await take()
    await federation.post(central, [
      revoke('ann@example.org'),
      grant('cat@example.org'),
      revoke('cat@example.org'),
    ])
    expect(filesHolding(settings.central.journal_dir, '@example.org')).toEqual([])

    await restore(backup, await urls())
    const misled = await federation.central({ central: { journal_dir: scratch() } })
    expect((await misled.admin('/api/recover', 'POST', { alone: true })).error.code).toBe('no_journal')
    await misled.stop()
    const restored = await federation.central(settings)
    expect(await restored.admin('/api/recover', 'POST', { alone: true })).toMatchObject({
      revocations_replayed: 2,
    })
    await federation.publish(restored, shopBundle())

    expect((await federation.rows('events')).filter(({ fields }) => fields)).toHaveLength(1)
    const again = ['ann@example.org', 'cat@example.org', 'bob', 'dan'].flatMap((name) => [
      grant(name),
      order(name, 'a'),
    ])
    expect((await federation.post(restored, again)).outcomes).toEqual([
      ...['outdated', 'consent_missing', 'outdated', 'consent_missing'],
      ...['applied', 'duplicate', 'applied', 'accepted'],
    ])
  })

  test('holds every row of a SQLite backup, and only an empty database is restored into', async () => {
    const { federation, central, take, restore } = await backedUp()
    for (const count of [300, 300]) await federation.decide(central, count)
    const tables = ['events', 'decisions', 'audit_records', 'subjects', 'outbox', 'features']
    const contents = async () => {
      const all = []
      for (const name of tables)
        all.push(
          (await federation.rows(name)).map((row) => JSON.stringify(row, Object.keys(row).sort())).sort(),
        )
      return all
    }
    const [backup, before, target] = [await take(), await contents(), await urls()]
    expect(filesHolding(backup, 'shop.order')).toEqual([])
    expect(Buffer.from(await restore(backup, target)).toString()).toBe('the key file')
    expect(await contents()).toEqual(before)

    const again = restoreCentral(
      await openBackup(backup, [olga, omar]),
      federation.dirOf('central'),
      CentralConfig.parse(target),
    )
    await expect(again).rejects.toThrow('already holds')
  })
})

describe('recovery', () => {
  it('knows from the journal an epoch that no peer at hand holds', async () => {
    const { federation, central, settings, take, restore } = await backedUp()
    const stale = await federation.edgeBeside('stale', central)
    await federation.edgeBeside('current', central)
    const backup = await take()
    await stale.stop()
    await federation.decide(central, 1)
    const { id } = await central.seal()

    await restore(backup)
    await Promise.all(federation.nodes.map((node) => node.stop()))
    const restored = await federation.central({ ...settings, peers: [await federation.edge('stale')] })
    expect(await restored.admin('/api/recover', 'POST')).toMatchObject({ epoch: 2 })
    expect(restored.ledger.roots.at(2)[0].payload.previous_hash).toBe(id)
  })

  it('takes the rest of a stream whose beginning was lost', async () => {
    const { federation, central, settings, take, restore } = await backedUp()
    await federation.post(central, [grant('ann')])
    await restore(await take())
    const restored = await federation.central(settings)
    await federation.publish(restored, shopBundle())
    await restored.admin('/api/recover', 'POST', { alone: true })
    const post = (id) =>
      federation.post(restored, [order('ann', id)], { stream: { id, sequence: 8, lowest: 1 } })
    expect((await post('queued-before')).outcomes).toEqual(['accepted'])
    federation.now++
    expect((await post('signed-after')).status).toBe('resend')
  })

  it("notices an empty folder in the journal's place, also after the operator's own restore", async () => {
    const { federation, central } = await backedUp()
    await central.stop()
    const unmounted = await federation.central({ central: { journal_dir: scratch() } })
    expect(unmounted.problems()).toEqual(['journal_changed'])
    const recovery = await unmounted.admin('/api/recover', 'POST', { alone: true, own_restore: true })
    expect(recovery.error.code).toBe('no_journal')
  })
})

describe('a backup', () => {
  it('gives up identity mapping only to two different operators, and the rest only to its own keys', async () => {
    const backup = await (await backedUp()).take()
    await expect(openBackup(backup, [olga])).rejects.toThrow(
      'the identity part needs 2 of these keys, and has 1',
    )
    await expect(openBackup(backup, [olga, olga])).rejects.toThrow('and has 1')
    await expect(openBackup(backup, [omar, otto])).rejects.toThrow('the node part needs 1')
  })

  it("is refused when it is cut short, or holds another backup's part", async () => {
    const { federation, take, restore } = await backedUp()
    const first = await take()
    federation.now++
    const second = await take()
    const manifestOf = (folder) => JSON.parse(readFileSync(join(folder, 'backup.json'), 'utf8'))
    const mixed = manifestOf(second)
    mixed.parts.identity = manifestOf(first).parts.identity
    writeFileSync(join(second, 'backup.json'), JSON.stringify(mixed))
    copyFileSync(join(first, 'identity.age'), join(second, 'identity.age'))
    await expect(restore(second)).rejects.toThrow('does not belong to this backup')

    writeFileSync(join(first, 'central.age'), readFileSync(join(first, 'central.age')).subarray(0, -1))
    await expect(restore(first)).rejects.toThrow('cannot read')
  })

  it('is not taken without a journal that would outlive the node', async () => {
    const { federation, central, settings } = await backedUp()
    await central.stop()
    const careless = await federation.central({ ...settings, central: { journal_dir: 'journal' } })
    expect((await careless.admin('/api/backup', 'POST')).error.message).toContain('outside')
    expect([careless.problems(), readdirSync(settings.backup.dir)]).toEqual([
      ['journal_changed', 'backup_failed'],
      [],
    ])
  })

  it('is taken on schedule, thinned to one a day, and expires part by part', async () => {
    const { federation, settings } = await backedUp({ backup: { every_minutes: 60 } })
    const { dir } = settings.backup
    const held = () =>
      readdirSync(dir)
        .sort()
        .map((name) => `${name.slice(-19, -11)} ${readdirSync(join(dir, name)).length - 1}`)
    const after = async (time, ...expected) => {
      federation.now += time
      await expect.poll(held).toEqual(expected)
      await expect.poll(() => readdirSync(dir).join()).not.toContain('unfinished')
    }
    await after(0, '01-01T00 3')
    await after(HOUR, '01-01T00 3', '01-01T01 3')
    await after(3 * DAY, '01-01T00 3', '01-04T01 3')
    await after(28 * DAY, '01-01T00 1', '01-04T01 3', '02-01T01 3')
    await after(60 * DAY, '01-04T01 1', '02-01T01 1', '04-02T01 3')
    // The last came from a clock that ran ahead, and does not put off the next.
    await after(-2 * HOUR, '01-04T01 1', '02-01T01 1', '04-01T23 3', '04-02T01 3')
  })
})
