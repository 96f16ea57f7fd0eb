import { chmodSync, readdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import Sqlite from 'better-sqlite3'
import { expect, it } from 'vitest'
import { DATABASES } from '../support/postgres.ts'
import { kill, startDev, startNodeProcess } from '../support/processes.ts'
import { pulseNode } from '../support/programs.ts'
import { hasShared, sharedPath } from '../support/shared.ts'

const postgres = DATABASES.find(({ name }) => name === 'PostgreSQL')

it.skipIf(postgres.isMissing || !hasShared)(
  'central moves to PostgreSQL with its chain and its people, and the doctor agrees',
  async () => {
    const { central, keys, quickly } = await startDev(
      '--edges',
      0,
      '--bundle',
      sharedPath('examples/purchases/bundle'),
    )
    const run = (...args) => quickly(central, args)
    const emit = () => run('emit', sharedPath('examples/purchases/events.ndjson'), '--key', keys.service)
    const decisions = async () => (await run('decision', 'list', '--dir', central.dir)).lines
    expect((await emit()).json.accepted).toBe(6221)
    await run('audit', 'seal', '--dir', central.dir)
    const decided = await decisions()

    const { database, identity_database } = await postgres.urls()
    const move = (url = database) =>
      pulseNode(['move', '--dir', central.dir, '--database', url, '--identity-database', identity_database])
    expect(await move()).toMatchObject({ code: 1, stderr: expect.stringContaining('stop it first') })
    await kill(central)
    const file = join(central.dir, 'central.sqlite')
    // While another program has it open, its log outlasts every other connection.
    const tool = new Sqlite(file)
    const stale = tool.serialize()
    expect(await move()).toMatchObject({ code: 0 })
    expect(readdirSync(central.dir).filter((name) => name.includes('sqlite'))).toEqual([])
    tool.close()

    // As after a crash before the deletion: what is left must never take the place of the database in use.
    writeFileSync(file, stale)
    expect(await move(`${database}_2`)).toMatchObject({ code: 2, stderr: expect.stringContaining('already') })

    await startNodeProcess(central.dir)
    expect((await emit()).json).toMatchObject({
      accepted: 0,
      duplicate: 6221,
      rejected: { consent_missing: 698 },
    })
    expect(await decisions()).toEqual(decided)
    await run('audit', 'seal', '--dir', central.dir)
    const verified = await run('audit', 'verify', '--deep')
    expect([verified.code, verified.json.epochs, verified.json.records > 828]).toEqual([0, 2, true])

    chmodSync(join(central.dir, 'identity.key'), 0o644)
    const { code, lines } = await pulseNode(['doctor', '--dir', central.dir, '--json'])
    expect(lines.filter(({ check }) => check === 'database')).toMatchObject([
      { status: 'ok' },
      { status: 'ok' },
    ])
    expect([code, lines.filter(({ status }) => status === 'failed')]).toMatchObject([
      1,
      [{ check: 'config', advice: expect.stringContaining('chmod 600') }],
    ])
  },
)
