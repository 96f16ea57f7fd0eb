import assert from 'node:assert/strict'
import { join } from 'node:path'
import type { Identity } from '../protocols/telemetry/batch.ts'
import { expiring } from './retention.ts'
import { enrolLarge, LARGE, LARGE_HISTORY, type Operation, pulse, upkeepGauge } from './upkeep.ts'

const ERASED = 'the-erased-one' as Identity

/** What runs beside ingest. Those that need the large person's events come before the revocation. */
const OPERATIONS: Operation[] = [
  {
    name: 'exporting a large person',
    run: (shop) => pulse(shop, 'subject', 'export', LARGE, '--out', join(shop.dir, 'export.json')),
  },
  {
    name: 'exporting all events',
    async run(shop) {
      const { upserts } = await pulse(shop, 'export', 'events', '--out', join(shop.dir, 'events.ndjson'))
      assert(upserts > LARGE_HISTORY)
    },
  },
  expiring,
  {
    name: "revoking a large person's consent",
    async run(shop) {
      const { purposes } = await pulse(
        shop,
        'subject',
        'withdraw',
        LARGE,
        '--purpose',
        'analytics.usage',
        '--yes',
      )
      assert.equal(purposes['analytics.usage'], false)
    },
  },
  {
    name: 'erasing a large person',
    prepare: (shop) => enrolLarge(shop, ERASED),
    run: async (shop) => assert((await pulse(shop, 'subject', 'erase', ERASED, '--yes')).found),
  },
]

export const upkeep = upkeepGauge(OPERATIONS)
