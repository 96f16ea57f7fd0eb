import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import Sqlite from 'better-sqlite3'
import { clientsOver } from '../central/people/identity/callers.ts'
import { MappingConfig } from '../central/people/identity/config.ts'
import { IdentityService } from '../central/people/identity/service.ts'
import { openDatabase } from '../central/storage/db/open.ts'
import { adminClient } from '../cli/network/admin-client.ts'
import { EXPORT_SUBJECT } from '../protocols/admin/rights.ts'
import type { Identity } from '../protocols/telemetry/batch.ts'
import { Fixture } from './fixture.ts'
import type { Row } from './measure.ts'
import { identityOf, PEOPLE, Shop } from './shop.ts'
import { inTurn, percentile, times } from './timing.ts'

const EVENTS_EACH = 100

const p95 = async (...calls: Parameters<typeof inTurn>): Promise<number> =>
  percentile(await inTurn(...calls), 95)

/** Identity mapping by itself, with everybody enrolled. It holds no event, so only their number bears on it. */
export async function startMapping() {
  const dir = await mkdtemp(join(tmpdir(), 'pulse-bench-'))
  const database = await openDatabase(undefined, join(dir, 'identity.sqlite'))
  const init = { database, masterKey: randomBytes(32), config: MappingConfig.parse({}) }
  const service = await IdentityService.open({ ...init, clock: Date.now, log: console })
  const { ingest, dispatch } = clientsOver((call) => service.handle(call))
  const all = await ingest.admit(times(PEOPLE, (index) => ({ person: identityOf(index), enrols: true })))
  const subjects = all.flatMap(({ pseudonym }) => pseudonym?.subject_id ?? [])
  return {
    dir,
    subjects,
    admit: async (person: Identity) => assert((await ingest.admit([{ person, enrols: true }]))[0]?.pseudonym),
    resolve: async (index: number) =>
      assert.deepEqual(await dispatch.resolve(subjects.slice(index, index + 1)), [identityOf(index)]),
    async stop() {
      await service.stop()
      await database.close()
      await rm(dir, { recursive: true })
    },
  }
}

export const pseudonymise: Row = {
  name: 'pseudonymise',
  unit: 'ms for one known person at p95',
  baseline: 'one prepared SQLite lookup of a plain identity',
  isDuration: true,
  async setup() {
    const { dir, subjects, admit, stop } = await startMapping()
    const plain = new Sqlite(join(dir, 'plain.sqlite')).exec('create table people (identity primary key, id)')
    const insert = plain.prepare('insert into people values (?, ?)')
    plain.transaction(() => subjects.map((id, index) => insert.run(identityOf(index), id)))()
    const lookup = plain.prepare('select id from people where identity = ?')
    return {
      pulse: () => p95(1000, (index) => admit(identityOf(index))),
      baseline: () => p95(1000, (index) => assert(lookup.get(identityOf(index)))),
      close() {
        plain.close()
        return stop()
      },
    }
  },
}

/** A real central with a million events. One of each person's is ingested, and the rest are copies of its row. */
async function crowdedCentral() {
  const shop = await Shop.open()
  const { central, dir } = shop
  await shop.send(shop.events(PEOPLE))

  const sqlite = new Sqlite(join(central.dir, 'central.sqlite'))
  sqlite.pragma('cache_size = -262144')
  const columns = sqlite
    .prepare('select * from events')
    .columns()
    .map(({ name }) => name)
    .filter((name) => name !== 'position')
  const copied = columns.map((name) => (name === 'event_id' ? "? || '-' || event_id" : name))
  sqlite.exec('create temp table firsts as select * from events')
  const copy = sqlite.prepare(`insert into events (${columns}) select ${copied} from firsts`)
  for (let round = 1; round < EVENTS_EACH; round++) copy.run(String(round))
  assert.equal(sqlite.prepare('select count(*) from events').pluck().get(), PEOPLE * EVENTS_EACH)
  await sqlite.backup(join(dir, 'plain.sqlite'))
  sqlite.close()

  const plain = new Sqlite(join(dir, 'plain.sqlite'))
  const admin = adminClient({ dir: central.dir })
  const stop = (): Promise<void> => {
    plain.close()
    return shop.stop()
  }
  return { admin, plain, stop }
}

const crowded = new Fixture(crowdedCentral)

export const exporting: Row = {
  name: 'export',
  unit: 'ms at p95, with a million events stored',
  baseline: "selecting one person's events from a copy of the database",
  isDuration: true,
  rounds: 3,
  fixture: crowded,
  async setup() {
    const { admin, plain } = await crowded.get()
    const select = plain.prepare('select * from events where subject = ?')
    let person = 0
    const exportOne = async () =>
      assert.equal(
        (await admin.call(EXPORT_SUBJECT, { identity: identityOf(person++) })).events?.length,
        EVENTS_EACH,
      )
    return {
      pulse: () => p95(20, exportOne),
      baseline: () => p95(20, () => assert.equal(select.all(++person).length, EVENTS_EACH)),
    }
  },
}
