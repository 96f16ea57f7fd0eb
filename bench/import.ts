import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { randomBytes, randomInt, randomUUID } from 'node:crypto'
import { writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { programPath } from '../cli/dev/supervisor.ts'
import { batchesOf } from '../cli/emit/batches.ts'
import { openEventFile } from '../cli/emit/event-file.ts'
import { WINDOW } from '../client/federation/connection.ts'
import { DAY, instant, SECOND } from '../protocols/time.ts'
import type { Row } from './measure.ts'
import type { Unsigned } from './posting.ts'
import { sealedLinkTo } from './relay.ts'
import { benchEvents } from './rule-set.ts'
import { Shop } from './shop.ts'
import { timed } from './timing.ts'

const PEOPLE = 100_000
const EVENTS = 200_000
const SPAN = 80 * DAY

const assertNone = (faulty: object[]): void => assert.deepEqual(faulty, [])

/** An export of 80 days, oldest first, with random ids and people. */
async function writeExport(file: string, count: number): Promise<void> {
  const start = Date.now() - SPAN
  const lines = benchEvents(count, randomInt(2 ** 31)).map((event, index) => {
    const emitted_at = instant(start + (SPAN * index) / count)
    return `${JSON.stringify({ identity: `customer-${randomInt(PEOPLE)}`, event_id: randomUUID(), emitted_at, ...event })}\n`
  })
  await writeFile(file, lines.join(''))
}

export const importing: Row = {
  name: 'import',
  unit: 'events/s',
  baseline: 'the batches of such a file, signed and sealed beforehand, straight to central over libp2p',
  atLeast: 0.6,
  aim: 0.8,
  rounds: 3,
  warmsUp: false,
  async setup() {
    const shop = await Shop.open({ edges: 1, people: PEOPLE })
    const link = await sealedLinkTo(shop, shop.central)
    const { network, keys } = shop.federation
    const file = join(shop.dir, 'export.ndjson')

    /** The whole command is timed, from its start to its exit. */
    async function emit(count: number): Promise<number> {
      await writeExport(file, count)
      const where = ['--network', network, '--peer', shop.edge.multiaddr]
      const args = [programPath('pulse'), 'emit', file, '--key', keys.service, '--json', ...where]
      let stdout = ''
      const ms = await timed(async () => {
        stdout = (await promisify(execFile)(process.execPath, args)).stdout
      })
      assert.equal(JSON.parse(stdout).accepted, count, stdout)
      return (SECOND * count) / ms
    }

    await emit(EVENTS / 4)
    return {
      pulse: () => emit(EVENTS),
      async baseline() {
        await writeExport(file, EVENTS)
        const id = randomBytes(16).toString('hex')
        const batches: Unsigned[] = []
        for await (const lines of batchesOf(await openEventFile(file), assertNone)) {
          const stream = { id, sequence: batches.length + 1, lowest: 1 }
          batches.push(
            shop.batch(
              lines.map(({ item }) => item ?? assert.fail()),
              id,
              shop.key,
              { stream },
            ),
          )
        }
        return link.send([batches], WINDOW)
      },
      async close() {
        await link.stop()
        await shop.stop()
      },
    }
  },
}
