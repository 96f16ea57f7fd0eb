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
    // These only end a test that hangs, and must not fail one that a busy machine has slowed tenfold.
    testTimeout: 300_000,
    hookTimeout: 300_000,
    expect: { requireAssertions: true, poll: { timeout: 60_000, interval: 25 } },
    // Many tests wait for a real timeout, a disk or a database, so two workers would leave two cores idle.
    maxWorkers: 4,
    // A quarter of a worker's time went to collecting garbage and to optimising code that is soon done.
    execArgv: ['--min-semi-space-size=32', '--max-semi-space-size=64', '--interrupt-budget=400000'],
    sequence: { sequencer: SlowFirst },
    // Loading libp2p afresh for each file would cost more than most files do.
    isolate: false,
    restoreMocks: true,
    unstubEnvs: true,
    reporters: ['default', './test/support/skips.ts', './test/support/coverage.ts'],
    coverage: {
      // A file that no test loads counts as never run.
      include: ['{protocols,policy,contracts,dht,client,daemon,central,cli,console}/**/*.{ts,tsx}'],
      exclude: ['test/**', '**/*.d.ts'],
      reporter: ['html', 'json'],
    },
  },
})
