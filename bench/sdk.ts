import { mkdtemp, readFile, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { gzipSync } from 'node:zlib'
import { createClient } from 'kontinuum-pulse/client/light'
import { pino } from 'pino'
import type { Row } from './measure.ts'

const EVENTS = 20_000
const fieldsOf = (index: number) => ({ total_cents: index, item_count: 1, coupon: 'SPRING' })

function microsecondsEach(emit: (index: number) => void): number {
  const start = performance.now()
  for (let index = 0; index < EVENTS; index++) emit(index)
  return ((performance.now() - start) * 1000) / EVENTS
}

const gzipped = async (name: string): Promise<number> =>
  gzipSync(await readFile(new URL(`../dist/browser/${name}.js`, import.meta.url))).length / 1000

/** How long `emit` keeps its caller, with Pulse down. Checking and storing happen after it has returned. */
export const emit: Row = {
  name: 'emit',
  unit: 'µs a call',
  baseline: 'logging the same event with pino, buffered',
  isDuration: true,
  async setup() {
    const dir = await mkdtemp(join(tmpdir(), 'pulse-bench-'))
    const file = pino.destination({ dest: join(dir, 'log'), sync: false, minLength: 4096 })
    const log = pino(file)
    const sizes = {
      KB_gzipped_light: await gzipped('light'),
      KB_gzipped_with_libp2p: await gzipped('client'),
    }
    // Fetch refuses port 1 without dialling it.
    const options = { network: `b3:${'0'.repeat(64)}`, url: 'http://127.0.0.1:1', dir: join(dir, 'buffer') }
    return {
      async pulse() {
        const client = createClient(options)
        for (const notice of ['error', 'drop'] as const) client.on(notice, () => {})
        await client.ready
        const cost = microsecondsEach((index) => client.emit('shop.order_placed', fieldsOf(index)))
        const { waiting } = client.status()
        await client.shutdown()
        if (waiting !== EVENTS) throw new Error(`${waiting} of ${EVENTS} events were taken`)
        return cost
      },
      baseline: async () => microsecondsEach((index) => log.info(fieldsOf(index), 'shop.order_placed')),
      figures: () => sizes,
      async close() {
        await new Promise((resolve) => file.once('close', resolve).end())
        await rm(dir, { recursive: true })
      },
    }
  },
}
