import { defineConfig } from 'vitest/config'
import suite from '../../vitest.config.ts'
import { AREAS } from './areas.ts'
import { warmPool } from './warm-pool.ts'

const { setupFiles, expect } = suite.test

export default defineConfig({
  resolve: suite.resolve,
  plugins: process.env.PULSE_MUTATE_COLD ? [] : [warmPool],
  test: {
    include: AREAS[process.env.PULSE_MUTATE_AREA].tests,
    setupFiles: ['test/mutation/forget.ts', ...setupFiles],
    // A mutant that fails a poll would sit out the suite's half minute. These tests poll only what is already true.
    expect: { ...expect, poll: { timeout: 3000 } },
    env: { PULSE_TEST_POSTGRES: '' },
    isolate: false,
    // A test that timed out on a busy machine would count as a kill. Stryker has its own, far longer limit.
    testTimeout: 0,
    hookTimeout: 0,
    reporters: [{}],
  },
})
