import { randomInt } from 'node:crypto'
import { parseArgs } from 'node:util'
import { startVitest } from 'vitest/node'

// npm run fuzz -- [--seed N] [--seconds N] [FILE...]: the tests of test/fuzz, each target for that long.

const { values, positionals } = parseArgs({
  options: {
    seed: { type: 'string', default: `${randomInt(2 ** 31)}` },
    seconds: { type: 'string', default: '5' },
  },
  allowPositionals: true,
})
if (!/^\d+$/.test(values.seed) || !(Number(values.seconds) > 0))
  throw new Error('--seed takes a whole number, and --seconds a number above 0')

console.log(`To repeat this run: npm run fuzz -- --seed ${values.seed} --seconds ${values.seconds}`)
await startVitest('test', positionals.length > 0 ? positionals : ['test/fuzz'], {
  run: true,
  testTimeout: 0,
  env: { PULSE_FUZZ_SEED: values.seed, PULSE_FUZZ_SECONDS: values.seconds },
})
