import { resolve } from 'node:path'
import { defineConfig } from 'vitest/config'
import { sourceAliases } from './scripts/bundle.ts'
import { SlowFirst } from './test/support/order.ts'

export default defineConfig({
  resolve: {
    alias: Object.entries(sourceAliases('node')).map(([find, file]) => ({
      find,
      replacement: resolve(file),
    })),
  },
  test: {
    include: ['test/**/*.test.ts'],
    setupFiles: ['test/support/setup.ts'],
    testTimeout: 60_000,
    hookTimeout: 120_000,
    expect: { requireAssertions: true, poll: { timeout: 30_000, interval: 25 } },
    // Many tests wait for a real timeout, a disk or a database, so two workers would leave two cores idle.
    maxWorkers: 4,
    sequence: { sequencer: SlowFirst },
    // Loading libp2p afresh for each file would cost more than most files do.
    isolate: false,
    reporters: ['default', './test/support/skips.ts'],
  },
})
