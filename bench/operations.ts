import assert from 'node:assert/strict'
import { join } from 'node:path'
import { publishBundle } from '../cli/dev/network.ts'
import { untilNodesSynced } from '../cli/dev/nodes.ts'
import { compileBundle } from '../contracts/compile.ts'
import type { Identity } from '../protocols/telemetry/batch.ts'
import { QUESTIONS } from './questions.ts'
import { expiring } from './retention.ts'
import { benchBundleFiles } from './rule-set.ts'
import { enrolLarge, LARGE, LARGE_HISTORY, type Operation, pulse, upkeepGauge } from './upkeep.ts'

const ERASED = 'the-erased-one' as Identity

/** What runs beside ingest. Those that need the large person's events come before the revocation. */
const OPERATIONS: Operation[] = [
  ...QUESTIONS,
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
  {
    name: 'backfilling a new metric',
    async run(shop) {
      const { network, keys, nodes } = shop.federation
      const bundle = compileBundle(benchBundleFiles({ hasNewMetric: true }))
      const sequence = await publishBundle(
        { network, peer: [shop.central.multiaddr] },
        keys.signers,
        bundle,
        true,
      )
      await untilNodesSynced(nodes, sequence)
      assert.equal((await pulse(shop, 'metric', 'backfill')).state, 'complete')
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
