import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { join } from 'node:path'
import { appendRecords, metaEntry, readHead } from '../central/audit/log.ts'
import { auditSchema } from '../central/audit/tables.ts'
import { openDatabase } from '../central/storage/db/open.ts'
import { migrate } from '../central/storage/db/schema.ts'
import { programPath } from '../cli/dev/supervisor.ts'
import { compileBundle } from '../contracts/compile.ts'
import { decide } from '../policy/decide.ts'
import { ERASE_SUBJECT, EXPORT_SUBJECT } from '../protocols/admin/rights.ts'
import type { Identity } from '../protocols/telemetry/batch.ts'
import { pause, SECOND } from '../protocols/time.ts'
import { rounded } from './measure.ts'
import { startNetwork } from './network.ts'
import { startMapping } from './people.ts'
import { checkReceipts, forCentral, post } from './posting.ts'
import { benchBundleFiles } from './rule-set.ts'
import { snapshotsOf } from './rules.ts'
import { BATCH, identityOf, PEOPLE, Shop } from './shop.ts'
import { atRate, inTurn, percentile, times } from './timing.ts'

export const RANKS = ['p50', 'p95', 'p99'] as const
type Ranks = Record<(typeof RANKS)[number], number>

export interface Reading extends Ranks {
  name: string
  unit: string
  /** How many calls arrived each second, if they came at a fixed rate. */
  per_second?: number
  budget: Partial<Ranks>
  is_met: boolean
}

/** Figures that have a budget instead of a baseline. */
export interface Gauge {
  name: string
  read(): AsyncIterable<Reading>
}

export function reading(name: string, unit: string, values: number[], budget: Reading['budget']): Reading {
  const at = (rank: number): number => rounded(percentile(values, rank))
  const ranks = { p50: at(50), p95: at(95), p99: at(99) }
  return {
    name,
    unit,
    ...ranks,
    budget,
    is_met: RANKS.every((rank) => ranks[rank] <= (budget[rank] ?? Infinity)),
  }
}

async function latency(
  name: string,
  [per_second, count]: [perSecond: number, count: number],
  budget: Reading['budget'],
  call: (index: number) => unknown,
): Promise<Reading> {
  return { ...reading(name, 'ms', await atRate(per_second, count, call), budget), per_second }
}

async function* ofCentral(): AsyncGenerator<Reading> {
  const shop = await Shop.open()
  try {
    await shop.send(shop.events(3 * PEOPLE))
    for (const [perSecond, count] of [
      [20, 200],
      [200, 1000],
    ] as const) {
      const batches = times(count, () => forCentral(shop.batch(shop.events(BATCH))))
      const receipts: string[] = []
      const name = `ingest at ${(BATCH * perSecond).toLocaleString('en')} events/s`
      yield await latency(name, [perSecond, count], { p50: 50, p95: 150, p99: 400 }, async (index) =>
        receipts.push(await post(shop.url, batches[index] ?? assert.fail())),
      )
      checkReceipts(receipts, count * BATCH)
    }
    yield await latency('exporting a person', [20, 100], { p95: 30 * SECOND }, async (index) =>
      assert((await shop.admin.call(EXPORT_SUBJECT, { identity: identityOf(index) })).events?.length),
    )
    yield await latency('acknowledging an erasure', [5, 25], { p95: 2 * SECOND }, async (index) => {
      const request = { identity: identityOf(index), wait: false }
      assert((await shop.admin.call(ERASE_SUBJECT, request)).found)
    })
  } finally {
    await shop.stop()
  }
}

/** These have no route of their own, and are called in this process. */
async function* ofParts(): AsyncGenerator<Reading> {
  const { dir, admit, resolve, stop } = await startMapping()
  const budget = { p50: 2, p95: 8, p99: 20 }
  yield await latency('pseudonymising a known person', [200, 600], budget, (index) =>
    admit(identityOf(index)),
  )
  yield await latency('pseudonymising a newcomer', [100, 300], budget, (index) =>
    admit(`new-${index}` as Identity),
  )
  yield await latency('resolving a pseudonym', [100, 300], { p95: 10 }, resolve)

  const log = await openDatabase(undefined, join(dir, 'log.sqlite'))
  await migrate(log, [auditSchema], 'the audit log')
  yield await latency('appending an audit record', [100, 300], { p95: 20 }, (index) =>
    log.transaction((tx) => appendRecords(tx, [metaEntry('benchmark', Date.now(), { index })])),
  )
  assert.equal((await log.transaction(readHead)).size, 300)
  await log.close()
  await stop()

  const bundle = compileBundle(benchBundleFiles())
  const snapshots = snapshotsOf(bundle)
  let proposals = 0
  yield await latency('200 rules on an event', [2000, 6000], { p50: 10, p95: 30, p99: 80 }, (index) => {
    proposals += decide(bundle.rules, snapshots[index] ?? assert.fail()).proposals.length
  })
  assert(proposals > 0)
}

export const budgets: Gauge = {
  name: 'budgets',
  async *read() {
    yield* ofCentral()
    yield* ofParts()
  },
}

export const footprint: Gauge = {
  name: 'footprint',
  async *read() {
    for (const name of ['pulse', 'pulse-node']) {
      const help = () =>
        assert(execFileSync(process.execPath, [programPath(name), '--help']).includes('Usage'))
      yield reading(`${name} --help`, 'ms', await inTurn(20, help), { p50: 150 })
    }
    const { nodes, stop } = await startNetwork(compileBundle(benchBundleFiles()), 1)
    const megabytes: number[] = []
    await pause(5 * SECOND)
    await atRate(4, 20, () => {
      const kibibytes = execFileSync('ps', ['-o', 'rss=', '-p', `${nodes[1]?.pid}`], { encoding: 'utf8' })
      megabytes.push((1024 * Number(kibibytes)) / 1e6)
    }).finally(stop)
    yield reading('an idle edge', 'MB resident', megabytes, { p99: 150 })
  },
}
