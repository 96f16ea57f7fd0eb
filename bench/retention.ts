import assert from 'node:assert/strict'
import { join } from 'node:path'
import Sqlite from 'better-sqlite3'
import { expire } from '../central/events/retention/expiry.ts'
import { RetentionPolicy } from '../central/events/retention/policy.ts'
import { REAL } from '../central/people/subjects/subjects.ts'
import { openSqlite } from '../central/storage/db/sqlite.ts'
import { publishBundle } from '../cli/dev/network.ts'
import { compileBundle } from '../contracts/compile.ts'
import { DAY, HOUR, instant, MINUTE, pause } from '../protocols/time.ts'
import { insightBundleFiles } from './insight-bundle.ts'
import type { Side } from './measure.ts'
import { benchBundleFiles } from './rule-set.ts'
import type { Shop } from './shop.ts'
import { timed } from './timing.ts'
import { LARGE, LARGE_HISTORY, type Operation, sendHistory } from './upkeep.ts'

const RETENTION = 90 * DAY
const DUE_EACH_HOUR = 2000
const HOURS = 4

/** Uses central's database as its operator could. */
async function inFile<T>(
  shop: Shop,
  readonly: boolean,
  use: (sqlite: Sqlite.Database) => T,
): Promise<Awaited<T>> {
  const sqlite = new Sqlite(join(shop.central.dir, 'central.sqlite'), { readonly })
  try {
    return await use(sqlite)
  } finally {
    sqlite.close()
  }
}

/** Each round is the next hour's run on a copy of the database, in which as many events expire whatever its size. */
export async function hourlyRuns(shop: Shop): Promise<Side> {
  const start = Date.now() + DAY
  for (let hour = 0; hour < HOURS; hour++) {
    const emitted_at = instant(start + hour * HOUR - RETENTION - 1)
    await shop.send(shop.events(DUE_EACH_HOUR).map((event) => ({ ...event, emitted_at })))
  }
  const file = join(shop.dir, 'expiring.sqlite')
  await inFile(shop, true, (sqlite) => sqlite.backup(file))
  const bundle = compileBundle(benchBundleFiles())
  const channels = [{ inForce: [bundle], history: [bundle.id] }]
  const policy = new RetentionPolicy(REAL, { channels, recent: [], bundleNamed: async () => bundle })
  const { signal } = new AbortController()
  let hour = 0
  return async () => {
    const now = start + hour++ * HOUR
    const database = openSqlite(file)
    const ms = await timed(() => expire(database, REAL, async () => policy, { now, signedTime: now, signal }))
    await database.close()
    const copy = new Sqlite(file, { readonly: true })
    const left = copy.prepare('select count(*) from events where emitted_at < ?').pluck()
    assert.equal(left.get(start + HOURS * HOUR - RETENTION), (HOURS - hour) * DUE_EACH_HOUR)
    copy.close()
    return ms
  }
}

/** A new bundle shortens the retention, under which a long history of the large person and one of everybody expire. */
export const expiring: Operation = {
  name: 'expiring half a million events',
  async prepare(shop) {
    for (const identity of [undefined, LARGE]) await sendHistory(shop, LARGE_HISTORY, identity, 50)
    // Central then has no record of this hour's run. It answers once it has checked the changed file.
    await inFile(shop, false, (sqlite) => sqlite.exec("delete from retention_runs where task = 'subjects'"))
    await pause(5000)
    await shop.send(shop.events(1))
  },
  async run(shop) {
    const { network, keys } = shop.federation
    const files = insightBundleFiles()
    const shorter = files.get('telemetry.yaml')?.replaceAll('retention_days: 90', 'retention_days: 45')
    const bundle = compileBundle(files.set('telemetry.yaml', `${shorter}`.replace('1.0.0', '2.0.0')))
    await publishBundle({ network, peer: [shop.central.multiaddr] }, keys.signers, bundle, true)
    const finished = "select deleted from retention_runs where task = 'subjects' and after is null"
    let deleted: unknown
    for (const deadline = Date.now() + 10 * MINUTE; !deleted; await pause(200)) {
      assert(Date.now() < deadline, 'the retention run has not finished')
      deleted = await inFile(shop, true, (sqlite) => sqlite.prepare(finished).pluck().get())
    }
    const counts = Object.values<number>(JSON.parse(`${deleted}`))
    assert.equal(
      counts.reduce((sum, count) => sum + count, 0),
      2 * LARGE_HISTORY,
    )
  },
}
