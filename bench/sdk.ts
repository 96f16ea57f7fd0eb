import assert from 'node:assert/strict'
import { mkdtemp, readFile, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { gzipSync } from 'node:zlib'
import { createClient } from 'kontinuum-pulse/client/light'
import { type Gauge, reading } from './budgets.ts'
import { times } from './timing.ts'

const EVENTS = 20_000

/** How long each call of `emit` keeps its caller, with Pulse down. Checking and storing happen after it has returned. */
async function microsecondsOfEmit(): Promise<number[]> {
  const dir = await mkdtemp(join(tmpdir(), 'pulse-bench-'))
  // Fetch refuses port 1 without dialling it.
  const client = createClient({ network: `b3:${'0'.repeat(64)}`, url: 'http://127.0.0.1:1', dir })
  for (const notice of ['error', 'drop'] as const) client.on(notice, () => {})
  await client.ready
  const costs = times(EVENTS, (index) => {
    const start = performance.now()
    client.emit('shop.order_placed', { total_cents: index, item_count: 1, coupon: 'SPRING' })
    return 1000 * (performance.now() - start)
  })
  const { waiting } = client.status()
  await client.shutdown()
  await rm(dir, { recursive: true })
  assert.equal(waiting, EVENTS, 'not every event was taken')
  return costs
}

const gzipped = async (name: string): Promise<number> =>
  gzipSync(await readFile(new URL(`../dist/browser/${name}.js`, import.meta.url))).length / 1000

export const emit: Gauge = {
  name: 'emit',
  async *read() {
    yield reading("the SDK's emit", 'µs', await microsecondsOfEmit(), { p99: 1000 })
    yield reading('the SDK in light mode', 'KB gzipped', [await gzipped('light')], { p50: 60 })
    yield reading('the SDK with libp2p', 'KB gzipped', [await gzipped('client')], {})
  },
}
