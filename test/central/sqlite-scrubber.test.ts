import { copyFileSync } from 'node:fs'
import { join } from 'node:path'
import Sqlite from 'better-sqlite3'
import { describe, expect, it, onTestFinished } from 'vitest'
import { staleRanges } from '../../central/storage/db/sqlite-page.ts'
import { SqliteScrubber } from '../../central/storage/db/sqlite-scrubber.ts'
import { MarkedRows, markersIn } from '../support/marked-rows.ts'
import { scratch } from '../support/scratch.ts'

function open({ file = join(scratch(), 'test.sqlite'), isScrubbed = true, seed = 1, before = '' } = {}) {
  const sqlite = new Sqlite(file).exec(before)
  sqlite.exec('pragma journal_mode = WAL; pragma synchronous = OFF; pragma secure_delete = ON')
  sqlite.pragma('wal_autocheckpoint = 200')
  const scrubber = isScrubbed ? new SqliteScrubber(sqlite, file) : undefined
  while (scrubber?.step());
  const rows = new MarkedRows(sqlite, seed, () => scrubber?.committed())
  onTestFinished(() => {
    sqlite.close()
    scrubber?.close()
  })
  const readable = (people) => {
    const found = markersIn(file)
    return people.filter((person) => found.has(person))
  }
  return { file, sqlite, scrubber, rows, readable }
}

describe('clearing deleted rows out of a SQLite file', () => {
  it('leaves none of the copies that splits, merges and updates have made, now or later', () => {
    const [plain, { sqlite, scrubber, rows, readable }] = [open({ isScrubbed: false }), open()]
    const erased = []
    for (let round = 0; round < 4; round++) {
      plain.rows.churn(15)
      plain.rows.erase(60)
      rows.churn(15)
      if (round % 2) scrubber.step()
      erased.push(...rows.erase(60))
      scrubber.purge()
      expect(rows.withStaleCopies()).toEqual([])
      // This writes most pages again, from the page cache.
      for (const each of [sqlite, plain.sqlite]) each.exec("update visits set body = replace(body, '.', ',')")
      scrubber.committed()
      expect(readable(erased)).toEqual([])
    }
    expect(sqlite.pragma('integrity_check', { simple: true })).toBe('ok')
    expect(rows.digest()).toBe(plain.rows.digest())
    // The same work does leave copies where only SQLite clears up.
    plain.sqlite.pragma('wal_checkpoint(TRUNCATE)')
    expect(plain.readable(erased)).not.toEqual([])
    expect(plain.rows.withStaleCopies().length).toBeGreaterThan(20)
  })

  it('clears what was written before it opened the file, also if that ended in a crash', () => {
    const earlier = open({ isScrubbed: false })
    earlier.rows.churn(20)
    earlier.rows.erase(200)
    const file = join(scratch(), 'copy.sqlite')
    for (const suffix of ['', '-wal']) copyFileSync(earlier.file + suffix, file + suffix)
    const { scrubber, rows } = open({ file })
    scrubber.purge()
    expect(rows.withStaleCopies()).toEqual([])
    expect(rows.digest()).toBe(earlier.rows.digest())
  })

  it('clears what another connection has written and checkpointed, and the samples of its ANALYZE', () => {
    const { file, scrubber, rows } = open()
    const other = open({ file, isScrubbed: false })
    other.rows.churn(20)
    other.sqlite.exec('analyze')
    other.rows.erase(200)
    other.sqlite.pragma('wal_checkpoint(TRUNCATE)')
    expect(rows.withStaleCopies()).not.toEqual([])
    scrubber.purge()
    expect(rows.withStaleCopies()).toEqual([])
  })

  it('refuses while a reader can see the deleted rows, and clears them once it has gone', () => {
    const { file, scrubber, rows, readable } = open()
    rows.churn(10)
    const reader = open({ file, isScrubbed: false })
    const seen = reader.rows.digest()
    reader.sqlite.exec('begin; select count(*) from visits')
    const erased = rows.erase(100)
    while (scrubber.step());
    expect(() => scrubber.purge()).toThrow('another program is using the database')
    expect(reader.rows.digest()).toBe(seen)
    reader.sqlite.exec('rollback')
    scrubber.purge()
    expect(readable(erased)).toEqual([])
  })

  it('rewrites a file whose pages it cannot tell apart', () => {
    const { sqlite, scrubber, rows } = open({ before: 'pragma auto_vacuum = FULL' })
    rows.churn(10)
    rows.erase(100)
    scrubber.purge()
    expect(rows.withStaleCopies()).toEqual([])
    expect(sqlite.pragma('integrity_check', { simple: true })).toBe('ok')
  })

  it('leaves alone a damaged page, whose header would have it zero a row', () => {
    const page = Buffer.alloc(512, 'x')
    page.set([13, 0, 0, 0, 1, 1, 0, 0, 1, 0])
    expect(staleRanges(page, 0, 512)).toEqual([[10, 256]])
    page.writeUInt16BE(400, 5)
    expect(staleRanges(page, 0, 512)).toEqual([])
  })
})
