import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { promisify } from 'node:util'
import { programPath } from '../cli/dev/supervisor.ts'
import type { Identity } from '../protocols/telemetry/batch.ts'
import { DAY, instant, pause, SECOND } from '../protocols/time.ts'
import { type Gauge, type Reading, reading } from './budgets.ts'
import { insightBundleFiles } from './insight-bundle.ts'
import { checkReceipts, forCentral, post } from './posting.ts'
import { BATCH, PEOPLE, Shop } from './shop.ts'
import { timed } from './timing.ts'

// Whether ingest keeps its latency, and central its memory, while something long runs beside it.

const BATCHES_PER_SECOND = 20
const EVENTS_EACH = 25
export const LARGE = 'the-large-one' as Identity
export const LARGE_HISTORY = 250_000
const CONSENT = { 'analytics.usage': true, personalization: true }

export interface Operation {
  name: string
  /** Runs before the measurement. */
  prepare?(shop: Shop): Promise<unknown>
  /** Resolves when all of the work is over, and throws if its answer is wrong. */
  run(shop: Shop): Promise<unknown>
}

const execute = promisify(execFile)

/** Runs a command on central in a process of its own, so that a large answer does not hold up the load. */
export async function pulse(shop: Shop, ...words: string[]) {
  const options = ['--json', '--dir', shop.central.dir]
  const { stdout } = await execute(process.execPath, [programPath('pulse'), ...words, ...options], {
    maxBuffer: 2 ** 26,
  })
  return JSON.parse(stdout.trim().split('\n').at(-1) as string)
}

/** Sends events with random ids, spread over 31 days that ended some days ago. They are about everybody, or about one person. */
export async function sendHistory(
  shop: Shop,
  count: number,
  identity?: Identity,
  daysAgo = 0,
): Promise<void> {
  const [start, step] = [Date.now() - (31 + daysAgo) * DAY, (31 * DAY) / count]
  for (let sent = 0; sent < count; sent += 2000) {
    const events = shop.events(Math.min(2000, count - sent)).map((event, index) => ({
      ...event,
      ...(identity && { identity }),
      event_id: randomUUID(),
      emitted_at: instant(start + (sent + index) * step),
    }))
    await shop.send(events)
  }
}

export async function enrolLarge(shop: Shop, identity: Identity): Promise<void> {
  await shop.send([{ identity, consent: CONSENT }], 'applied')
  await sendHistory(shop, LARGE_HISTORY, identity)
}

async function residentMegabytes(pid: number): Promise<number> {
  return (1024 * Number((await execute('ps', ['-o', 'rss=', '-p', `${pid}`])).stdout)) / 1e6
}

/** Posts a batch, one of whose events is about the large person. That one may lack consent by now. */
async function postBatch(shop: Shop): Promise<void> {
  const events = shop.events(BATCH).map((event, index) => ({
    ...event,
    ...(index === 0 && { identity: LARGE }),
    event_id: randomUUID(),
  }))
  const { results } = JSON.parse(await post(shop.url, forCentral(shop.batch(events))))
  checkReceipts([JSON.stringify({ results: results.slice(1) })], BATCH - 1)
}

/** The load runs from a second before the operation until a second after it. A batch is timed from when it is due. */
async function* beside(shop: Shop, { name, run }: Operation): AsyncGenerator<Reading> {
  const [latencies, megabytes]: [number[], number[]] = [[], []]
  const calls: Promise<unknown>[] = []
  let isOver = false
  const operation = pause(SECOND)
    .then(() => timed(() => run(shop)))
    .finally(async () => {
      await pause(SECOND)
      isOver = true
    })
  const outcome = Promise.allSettled([operation])
  for (let [index, start] = [0, performance.now()]; !isOver; index++) {
    const due = start + (index * SECOND) / BATCHES_PER_SECOND
    await pause(due - performance.now())
    const own: Promise<unknown>[] = [postBatch(shop).then(() => latencies.push(performance.now() - due))]
    if (index % 4 === 0) own.push(residentMegabytes(shop.central.pid).then((size) => megabytes.push(size)))
    // A failure is thrown below, once the operation is over.
    for (const call of own) call.catch(() => {})
    calls.push(...own)
  }
  await outcome
  await Promise.all(calls)
  yield reading(name, 'ms', [await operation], {})
  yield { ...reading('ingest meanwhile', 'ms', latencies, { p99: 400 }), per_second: BATCHES_PER_SECOND }
  yield reading('central meanwhile, at most', 'MB resident', [Math.max(...megabytes)], { p99: 600 })
}

/** The operations run in order on one central. `PULSE_BENCH_ONLY` picks those whose names match a pattern. */
export function upkeepGauge(operations: Operation[]): Gauge {
  return {
    name: 'upkeep',
    async *read() {
      const shop = await Shop.open({ files: insightBundleFiles() })
      try {
        await sendHistory(shop, PEOPLE * EVENTS_EACH)
        await enrolLarge(shop, LARGE)
        const chosen = operations.filter(({ name }) => name.match(process.env.PULSE_BENCH_ONLY ?? ''))
        assert(chosen.length > 0, 'PULSE_BENCH_ONLY matches no operation')
        for (const operation of chosen) {
          await operation.prepare?.(shop)
          yield* beside(shop, operation)
        }
      } finally {
        await shop.stop()
      }
    },
  }
}
