import { readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { describe, expect, it } from 'vitest'
import { HOUR } from '../../protocols/time.ts'
import { desk } from '../support/commands.ts'
import { Federation } from '../support/federation.ts'
import { DATABASES } from '../support/postgres.ts'
import { launch } from '../support/programs.ts'
import { rootAfter, signedBy } from '../support/records.ts'

/** Epoch 1 has records 0 to 4, and epoch 2 has 5 to 9. */
async function twoEpochs(urls) {
  const { federation, central } = await Federation.withCentral({ isLive: true, urls })
  const edge = await federation.edgeBeside('edge', central)
  for (const count of [3, 5]) {
    await federation.decide(central, count)
    await central.seal()
  }
  const records = (work) => federation.inDatabase((tx) => work(tx.on()))
  return { federation, central, edge, records, ...desk(federation, edge) }
}

const headerAt = async (db, position) =>
  (await db.selectFrom('audit_records').select('header').where('position', '=', position).executeTakeFirst())
    .header
const setHeader = (db, position, header) =>
  db.updateTable('audit_records').set({ header }).where('position', '=', position).execute()

const TAMPERINGS = {
  changed: async (db) => setHeader(db, 7, Buffer.from(await headerAt(db, 7)).fill(0, 80)),
  removed: (db) => db.deleteFrom('audit_records').where('position', '=', 7).execute(),
  async reordered(db) {
    const [seventh, eighth] = [await headerAt(db, 7), await headerAt(db, 8)]
    await setHeader(db, 7, eighth)
    await setHeader(db, 8, seventh)
  },
}

describe.for(DATABASES)('verify --deep against $name', ({ isMissing, urls }) => {
  it.skipIf(isMissing)('names the epoch in which a header was changed, removed or reordered', async () => {
    const { federation, run, records, central } = await twoEpochs(await urls())
    const original = (await federation.rows('audit_records')).filter(({ position }) => position >= 7)
    for (const [how, tamper] of Object.entries(TAMPERINGS)) {
      expect(await run('audit verify --deep'), how).toMatchObject({
        code: 0,
        json: { epochs: 2, records: 10, deep: true },
      })
      await records(tamper)
      expect(await run('audit verify --deep'), how).toMatchObject({
        code: 1,
        stderr: expect.stringContaining('epoch 2: '),
      })
      expect((await run('audit verify')).code, how).toBe(0)
      expect((await run(`audit recheck --url ${central.adminUrl}`)).code, how).toBe(1)
      await records(async (db) => {
        await db.deleteFrom('audit_records').where('position', '>=', 7).execute()
        await db.insertInto('audit_records').values(original).execute()
      })
      expect((await run(`audit recheck --url ${central.adminUrl}`)).code, how).toBe(0)
    }
  })
})

describe('an auditor', () => {
  it('goes on from a kept state, unless told to start again', async () => {
    const { federation, central, run, records } = await twoEpochs()
    await run('audit verify --deep --state @state.json')
    await federation.decide(central, 1)
    await central.seal()
    await records(TAMPERINGS.changed)
    const resumed = await run('audit verify --deep --state @state.json')
    expect(resumed).toMatchObject({
      code: 0,
      json: { epochs: 3, resumed_after: 2 },
      stderr: expect.stringContaining('after epoch 2'),
    })
    expect((await run('audit verify --deep --state @state.json --from-start')).code).toBe(1)
    expect((await run('audit verify --deep --state @state.json')).code).toBe(1)
  })

  it('goes on by itself after an interruption, and then keeps nothing', async () => {
    const { federation, central, edge } = await twoEpochs()
    const archive = await federation.edgeBeside('archive', central, { archive: true })
    await expect.poll(() => archive.status().archived_epochs).toBe(2)
    await archive.stop()
    await federation.decide(central, 1)
    await central.seal()
    await central.stop()
    const partial = await federation.edge('archive', { archive: true, peers: [edge] })
    await expect.poll(() => partial.status().epoch).toBe(3)

    const { run, path } = desk(federation, partial)
    expect((await run('audit verify --deep')).code).toBe(3)
    await federation.central()
    await expect.poll(() => partial.status().archived_epochs).toBe(3)
    expect(await run('audit verify --deep')).toMatchObject({ code: 0, json: { resumed_after: 2 } })
    expect(readdirSync(path('pulse'))).toEqual([])
  })

  it('notices a peer that shows an older or another history than before', async () => {
    const { federation, run, path } = await twoEpochs()
    await run('audit verify --state @state.json')
    const apart = await federation.edge('apart', { founds: true })
    const verify = () => desk(federation, apart).run('audit verify --state', path('state.json'))
    const first = rootAfter(federation.network, undefined, 1, { at: Date.now() })
    await federation.hand(apart, signedBy(first, 'audit'))
    expect(await verify()).toMatchObject({ code: 3, stderr: expect.stringContaining('you saw epoch 2') })
    await federation.hand(
      apart,
      signedBy(rootAfter(federation.network, first, 1, { at: Date.now() }), 'audit'),
    )
    expect(await verify()).toMatchObject({ code: 1, stderr: expect.stringContaining('not in this history') })
  })

  it('is not satisfied by a peer that lacks a registry seen before, or by a file that stops short of one', async () => {
    const { federation, central, edge, run, path } = await twoEpochs()
    await run(`audit prove ${(await central.decisions())[0].decision_id} --out @receipt.json`)
    await edge.stop()
    await federation.amend(central, { note: 'the second' })
    await desk(federation, central).run('audit verify --state', path('state.json'))
    await central.stop()
    const stale = await desk(federation, await federation.edge('edge')).run(
      'audit verify --state',
      path('state.json'),
    )
    expect(stale).toMatchObject({ code: 3, stderr: expect.stringContaining('lack the registry') })
    expect((await run('audit check @receipt.json --min-registry 2')).code).toBe(1)
  })

  it.for([
    ['overdue', -2 * HOUR],
    ['in the future', 2 * HOUR],
  ])('gets exit code 3 from a peer whose newest root is %s', async ([cause, offset]) => {
    const federation = await Federation.found({ isLive: true })
    const node = await federation.edge('stale', { founds: true })
    await federation.hand(
      node,
      signedBy(rootAfter(federation.network, undefined, 0, { at: Date.now() + offset }), 'audit'),
    )
    const { run, env } = desk(federation, node)
    expect(await run('audit verify')).toMatchObject({ code: 3, stderr: expect.stringContaining(cause) })
    expect((await launch('pulse', ['audit', 'watch'], { env }).result).code).toBe(3)
  })

  it('watches new epochs arrive, and is told of a fork by exit code 1', async () => {
    const { federation, central, edge, env } = await twoEpochs()
    const { output, result } = launch('pulse', ['audit', 'watch', '--deep', '--interval', 1, '--json'], {
      env,
    })
    await expect.poll(() => output.lines).toMatchObject([{ epochs: 2 }])
    await central.seal()
    await expect.poll(() => output.lines).toMatchObject([{ epochs: 2 }, { epochs: 3 }])
    await federation.hand(edge, signedBy(rootAfter(federation.network, undefined, 9), 'audit'))
    expect(await result).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('epoch 1: central signed different'),
    })
  })

  it('checks an export offline, and any damage to it is found', async () => {
    const { central, edge, run, path } = await twoEpochs()
    await run('audit export --out @log.ndjson')
    await Promise.all([central.stop(), edge.stop()])
    const lines = readFileSync(path('log.ndjson'), 'utf8').trimEnd().split('\n')
    const check = (changed, separator = '\n') => {
      writeFileSync(path('copy.ndjson'), changed.join(separator))
      return run('audit check @copy.ndjson')
    }
    const windows = [`\uFEFF${lines[0]}`, '', ...lines.slice(1)]
    expect(await check(windows, '\r\n')).toMatchObject({
      code: 0,
      json: { epochs: 2, records: 10, as_of_registry: 1 },
    })

    const flipped = lines[4].replace(/(?<=.{200})./, (letter) => (letter === 'A' ? 'B' : 'A'))
    expect((await check(lines.with(4, flipped))).stderr).toContain('epoch 2: ')
    const damaged = [
      lines.slice(0, -1),
      lines.toSpliced(2, 1),
      [...lines, lines[4]],
      lines.with(4, '{"headers":""}'),
    ]
    for (const each of damaged) expect((await check(each)).code).toBe(1)
  })

  it('is not shown one decision in a receipt that proves another', async () => {
    const { central, run, path } = await twoEpochs()
    await run(`audit prove ${(await central.decisions())[0].decision_id} --out @receipt.json`)
    const forged = readFileSync(path('receipt.json'), 'utf8').replace(
      '{',
      `{"decision_id": "${'0'.repeat(26)}",`,
    )
    writeFileSync(path('receipt.json'), forged)
    expect(await run('audit check @receipt.json')).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('same key twice'),
    })
  })
})
