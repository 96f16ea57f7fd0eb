import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'
import Sqlite from 'better-sqlite3'
import { expect, it, onTestFinished } from 'vitest'
import { SqliteScrubber } from '../../central/storage/db/sqlite-scrubber.ts'
import { MarkedRows } from '../support/marked-rows.ts'
import { scratch } from '../support/scratch.ts'

const WRITER = fileURLToPath(new URL('../support/scrubbing-writer.ts', import.meta.url))

it('scrubbing harms no file through kills, while another process checkpoints it, and leaves no copy', async () => {
  const file = join(scratch(), 'test.sqlite')
  for (let seed = 1; seed <= 8; seed++) {
    const writer = spawn(process.execPath, ['--import', 'tsx', WRITER, file, `${seed}`], {
      stdio: ['ignore', 'pipe', 'inherit'],
    })
    onTestFinished(() => void writer.kill('SIGKILL'))
    const exited = once(writer, 'exit')
    let other: Sqlite.Database | undefined
    for await (const line of createInterface(writer.stdout)) {
      other ??= new Sqlite(file)
      other.pragma('wal_checkpoint(PASSIVE)')
      if (Number(line) >= 20 + seed) break
    }
    writer.kill('SIGKILL')
    expect(await exited).toEqual([null, 'SIGKILL'])
    expect(other.pragma('integrity_check', { simple: true })).toBe('ok')
    other.close()
  }

  const sqlite = new Sqlite(file)
  const scrubber = new SqliteScrubber(sqlite, file)
  scrubber.purge()
  expect(sqlite.pragma('integrity_check', { simple: true })).toBe('ok')
  expect(new MarkedRows(sqlite, 0).withStaleCopies()).toEqual([])
  sqlite.close()
  scrubber.close()
})
