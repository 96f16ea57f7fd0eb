import { fileURLToPath } from 'node:url'
import { defineConfig } from 'vitest/config'

export default defineConfig({
  resolve: {
    alias: {
      '#store': fileURLToPath(new URL('client/stores/level.ts', import.meta.url)),
      '#transports': fileURLToPath(new URL('dht/transports/node.ts', import.meta.url)),
      '#primitives': fileURLToPath(new URL('protocols/crypto/native.ts', import.meta.url)),
    },
  },
  test: {
    include: ['test/**/*.test.ts'],
    setupFiles: ['test/support/setup.ts'],
    testTimeout: 60_000,
    hookTimeout: 120_000,
    expect: { requireAssertions: true, poll: { timeout: 30_000, interval: 25 } },
    maxWorkers: 2,
    // Loading libp2p afresh for each file would cost more than most files do.
    isolate: false,
    reporters: ['default', './test/support/skips.ts'],
  },
})
