import { closeSync, openSync, statSync, truncateSync, writeSync } from 'node:fs'
import { join } from 'node:path'
import { expect, it, onTestFinished, vi } from 'vitest'
import { appendRecords, metaEntry } from '../../central/audit/log.ts'
import { accesses } from '../../central/people/identity/tables.ts'
import { createTables } from '../../central/storage/db/schema.ts'
import { SPAN_ROWS } from '../../central/storage/db/spans.ts'
import { openSqlite } from '../../central/storage/db/sqlite.ts'
import { MAX_BYTES_CHECKED_AT_ONCE, SqliteFileMonitor } from '../../central/storage/db/sqlite-file-monitor.ts'
import { table } from '../../central/storage/db/table.ts'
import { adminClient } from '../../cli/network/admin-client.ts'
import { RECHECK_LOG } from '../../protocols/admin/audit.ts'
import { callAdmin } from '../support/admin.ts'
import { grant, order, shopFiles } from '../support/bundles.ts'
import { filesHolding, kill, startDev, startNodeProcess, statusOf } from '../support/processes.ts'
import { pulse } from '../support/programs.ts'
import { scratch } from '../support/scratch.ts'

const ballast = table('ballast', { id: 'integer', bytes: 'bytes' }, ['id'])

async function change(file, work) {
  const database = openSqlite(file)
  await database.transaction((tx) => work(tx, database)).finally(() => database.close())
}

it('central serves while a large database is checked, finds old records, and reports damage', async () => {
  const dev = await startDev('--bundle', scratch(shopFiles()), '--edges', 1)
  onTestFinished(() => dev.stop())
  const [{ dir }, edge] = dev.nodes
  const items = [grant('ann'), order('ann', 'the-order-of-ann')].map((item) => `${JSON.stringify(item)}\n`)
  await dev.via(edge, [
    'emit',
    join(scratch({ 'a.ndjson': items.join('') }), 'a.ndjson'),
    '--key',
    dev.keys.service,
  ])
  await kill(dev.nodes[0], 'SIGTERM')

  const file = join(dir, 'central.sqlite')
  await change(file, async (tx, database) => {
    const notes = Array.from({ length: 2 * SPAN_ROWS + 1 }, (_, at) =>
      at % SPAN_ROWS ? 'usual' : 'rare-word',
    )
    await appendRecords(
      tx,
      notes.map((note) => metaEntry('note', Date.now(), { note })),
    )
    await createTables(ballast)(tx, database)
    const bytes = Buffer.alloc(1024, 1)
    await tx.insert(
      ballast,
      Array.from({ length: MAX_BYTES_CHECKED_AT_ONCE / 1024 }, (_, id) => ({ id, bytes })),
    )
  })
  await change(join(dir, 'identity.sqlite'), (tx) => {
    const access = { at: Date.now(), caller: 'llm', operation: 'find', reason: 'scrubbing', count: 1 }
    const outcomes = Array.from({ length: 60_001 }, (_, at) => (at % 30_000 ? 'allowed' : 'forbidden'))
    return tx.insert(
      accesses,
      outcomes.map((outcome) => ({ ...access, outcome })),
    )
  })

  const first = await startNodeProcess(dir)
  // The check is a reader, which must not make an erasure fail.
  expect((await pulse(['subject', 'erase', 'ann', '--yes', '--dir', dir])).code).toBe(0)
  expect(filesHolding(dir, 'the-order-of-ann')).toEqual([])
  const found = await callAdmin({ dir }, '/api/audit/search', { text: 'rare-word' })
  expect([found.records.length, found.next]).toEqual([3, null])
  expect((await pulse(['identity', 'log', '--denied', '--json', '--dir', dir])).lines).toHaveLength(3)
  // A check that reports its progress has no deadline.
  const reports = []
  const { records } = await adminClient({ dir }).call(
    RECHECK_LOG,
    {},
    { onProgress: (each) => reports.push(each) },
  )
  expect(reports.at(-1)).toMatchObject({ done: 2 * SPAN_ROWS, total: records })
  expect((await statusOf({ dir })).problems).toEqual([])
  await first.stop()

  // Central itself never reads these pages.
  const descriptor = openSync(file, 'r+')
  writeSync(descriptor, Buffer.alloc(40 * 4096), 0, 40 * 4096, 4096 * Math.floor(statSync(file).size / 8192))
  closeSync(descriptor)
  const second = await startNodeProcess(dir)
  onTestFinished(() => second.stop())
  await expect
    .poll(async () => (await statusOf({ dir })).problems)
    .toContainEqual({
      code: 'database_damaged',
      message: expect.stringMatching(/central\.sqlite is damaged/),
    })
})

it('a check that reaches no verdict is reported, and not taken for a pass', async () => {
  const file = join(scratch({ 'large.sqlite': '' }), 'large.sqlite')
  truncateSync(file, MAX_BYTES_CHECKED_AT_ONCE + 1)
  const monitor = new SqliteFileMonitor(file, true)
  onTestFinished(() => monitor.close())
  vi.stubEnv('NODE_OPTIONS', '--no-such-option')
  onTestFinished(() => void vi.unstubAllEnvs())
  await vi.waitFor(() => expect(() => monitor.check()).toThrow(/large\.sqlite failed: .*no-such-option/), {
    interval: 5,
    timeout: 30_000,
  })
})
