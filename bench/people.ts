import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import Sqlite from 'better-sqlite3'
import { openDatabase } from '../central/db/open.ts'
import { clientsOver } from '../central/identity/callers.ts'
import { MappingConfig } from '../central/identity/config.ts'
import { IdentityService } from '../central/identity/service.ts'
import { callAdmin } from '../cli/admin-client.ts'
import { unlockKey } from '../cli/key-file.ts'
import { compileBundle } from '../contracts/compile.ts'
import { Identity } from '../protocols/telemetry/batch.ts'
import { signMessage } from '../protocols/telemetry/message.ts'
import { instant } from '../protocols/time.ts'
import type { Row } from './measure.ts'
import { startNetwork } from './network.ts'
import { benchBundleFiles, benchEvents } from './rule-set.ts'

const PEOPLE = 10_000
const EVENTS_EACH = 100

const identityOf = (number: number): Identity => Identity.parse(`customer-${(number * 7919) % PEOPLE}`)
const times = <T>(length: number, make: (index: number) => T): T[] =>
  Array.from({ length }, (_, index) => make(index))

async function timed(work: () => unknown): Promise<number> {
  const start = performance.now()
  await work()
  return performance.now() - start
}

/** The milliseconds of each of `count` calls, made one after another, by their rank. */
async function percentiles(
  count: number,
  call: (index: number) => unknown,
): Promise<(rank: number) => number> {
  const durations: number[] = []
  for (let index = 0; index < count; index++) durations.push(await timed(() => call(index)))
  durations.sort((a, b) => a - b)
  return (rank) => durations[Math.ceil((rank * count) / 100) - 1] as number
}

/** Identity mapping's database holds no event, so only the number of people bears on this. */
export const pseudonymise: Row = {
  name: 'pseudonymise',
  unit: 'ms for one known person at p95 (budget 8; p50 2, p99 20, resolving 10)',
  baseline: 'one prepared SQLite lookup of a plain identity',
  isDuration: true,
  async setup() {
    const dir = await mkdtemp(join(tmpdir(), 'pulse-bench-'))
    const database = await openDatabase(undefined, join(dir, 'identity.sqlite'))
    const init = { database, masterKey: randomBytes(32), config: MappingConfig.parse({}) }
    const service = await IdentityService.open({ ...init, clock: Date.now, log: console })
    const { ingest, dispatch } = clientsOver((call) => service.handle(call))
    const admit = async (person: Identity) =>
      assert((await ingest.admit([{ person, enrols: true }]))[0]?.pseudonym)
    const all = await ingest.admit(times(PEOPLE, (index) => ({ person: identityOf(index), enrols: true })))
    const subjects = all.flatMap(({ pseudonym }) => pseudonym?.subject_id ?? [])

    const plain = new Sqlite(join(dir, 'plain.sqlite')).exec('create table people (identity primary key, id)')
    const insert = plain.prepare('insert into people values (?, ?)')
    plain.transaction(() => subjects.map((id, index) => insert.run(identityOf(index), id)))()
    const lookup = plain.prepare('select id from people where identity = ?')

    let [figures, newcomers] = [{}, 0]
    return {
      async pulse() {
        const known = await percentiles(1000, (index) => admit(identityOf(index)))
        const enrolling = await percentiles(100, () => admit(Identity.parse(`newcomer-${newcomers++}`)))
        const resolving = await percentiles(100, async (index) =>
          assert.deepEqual(await dispatch.resolve(subjects.slice(index, index + 1)), [identityOf(index)]),
        )
        figures = {
          p50: known(50),
          p99: known(99),
          enrolling_p95: enrolling(95),
          resolving_p95: resolving(95),
        }
        return known(95)
      },
      baseline: async () => (await percentiles(1000, (index) => assert(lookup.get(identityOf(index)))))(95),
      figures: () => figures,
      async close() {
        await service.stop()
        await database.close()
        plain.close()
        await rm(dir, { recursive: true })
      },
    }
  },
}

/** A real central with a million events. One of each person's is ingested, and the rest are copies of its row. */
async function crowdedCentral() {
  const files = benchBundleFiles()
  const { network, keys, nodes, dir, stop } = await startNetwork(files, 0)
  const [central] = nodes
  const key = await unlockKey({ key: keys.service })
  const head = { version: 1, network, channel: 'pulse/main', contract_id: compileBundle(files).id }
  const consent = { 'analytics.usage': true, personalization: true }
  const items = benchEvents(PEOPLE, 1).flatMap((event, index) => [
    { identity: identityOf(index), consent },
    { identity: identityOf(index), event_id: `event-${index}`, ...event },
  ])
  while (items.length > 0) {
    const body = Buffer.from(
      JSON.stringify({ ...head, signed_at: instant(Date.now()), items: items.splice(0, 1000) }),
    )
    const signature = Buffer.from(signMessage('batch', key, body, true)).toString('base64url')
    const headers = { 'content-type': 'application/json', 'pulse-signature': signature }
    const response = await fetch(`${central.public_url}/api/events/ingest`, { method: 'POST', headers, body })
    assert.equal(response.status, 207, await response.text())
  }

  const sqlite = new Sqlite(join(central.dir, 'central.sqlite'))
  sqlite.pragma('cache_size = -262144')
  const columns = sqlite
    .prepare('select * from events')
    .columns()
    .map(({ name }) => name)
  const copied = columns.map((name) => (name === 'event_id' ? "? || '-' || event_id" : name))
  sqlite.exec('create temp table firsts as select * from events')
  const copy = sqlite.prepare(`insert into events (${columns}) select ${copied} from firsts`)
  for (let round = 1; round < EVENTS_EACH; round++) copy.run(String(round))
  assert.equal(sqlite.prepare('select count(*) from events').pluck().get(), PEOPLE * EVENTS_EACH)
  await sqlite.backup(join(dir, 'plain.sqlite'))
  sqlite.close()

  const plain = new Sqlite(join(dir, 'plain.sqlite'))
  const ask = <T>(what: string, body: object): Promise<T> =>
    callAdmin({ dir: central.dir }, `/api/subjects/${what}`, body)
  const close = (): Promise<void> => {
    plain.close()
    return stop()
  }
  return { ask, plain, close }
}

export const exporting: Row = {
  name: 'export',
  unit: 'ms at p95, with a million events stored (budget 30,000)',
  baseline: "selecting one person's events from a copy of the database",
  isDuration: true,
  rounds: 3,
  async setup() {
    const { ask, plain, close } = await crowdedCentral()
    const select = plain.prepare('select * from events where subject = ?')
    let person = 0
    const exportOne = async () =>
      assert.equal(
        (await ask<{ events: [] }>('export', { identity: identityOf(person++) })).events.length,
        EVENTS_EACH,
      )
    return {
      pulse: async () => (await percentiles(20, exportOne))(95),
      baseline: async () =>
        (await percentiles(20, () => assert.equal(select.all(++person).length, EVENTS_EACH)))(95),
      close,
    }
  },
}

export const erasing: Row = {
  name: 'erasure',
  unit: 'ms until the files are clear, with a million events stored (budget 24 h; acknowledged 2,000)',
  baseline: "deleting one person's events from a copy of the database, and VACUUM",
  isDuration: true,
  rounds: 3,
  warmsUp: false,
  async setup() {
    const { ask, plain, close } = await crowdedCentral()
    const erase = async (identity: Identity, wait: boolean) =>
      assert((await ask<{ found: boolean }>('erase', { identity, wait })).found)
    let [person, acknowledged] = [0, 0]
    return {
      async pulse() {
        const cleared = await timed(() => erase(identityOf(person++), true))
        acknowledged = await timed(() => erase(identityOf(person++), false))
        // This one returns once the files are clear of both, so that no rewrite runs into the next round.
        await erase(identityOf(person++), true)
        return cleared
      },
      baseline: () => timed(() => plain.exec(`delete from events where subject = ${person}; vacuum`)),
      figures: () => ({ ms_to_acknowledge: acknowledged }),
      close,
    }
  },
}
