import Sqlite from 'better-sqlite3'
import { SqliteScrubber } from '../../central/storage/db/sqlite-scrubber.ts'
import { MarkedRows } from './marked-rows.ts'

// A program that writes, scrubs and purges a SQLite file until it is killed, and prints a line after each round.

const [file, seed] = process.argv.slice(2)
const sqlite = new Sqlite(file)
sqlite.exec('pragma journal_mode = WAL; pragma secure_delete = ON; pragma wal_autocheckpoint = 100')
const scrubber = new SqliteScrubber(sqlite, file)
const rows = new MarkedRows(sqlite, Number(seed), () => scrubber.committed())
for (let round = 1; round <= 2000; round++) {
  rows.churn(1)
  scrubber.step()
  if (round % 7 === 0) {
    rows.erase(20)
    try {
      scrubber.purge()
    } catch (error) {
      if (error.code !== 'busy') throw error
    }
  }
  console.log(round)
}
