import { parseArgs } from 'node:util'
import { Stryker } from '@stryker-mutator/core'
import { MINUTE } from '../../protocols/time.ts'
import { AREAS } from './areas.ts'

// npm run mutate -- [--fresh] [--cold] [--workers N] [AREA...]

const REQUIRED_PERCENT = 80
const OUTPUT = '.mutants'

const { values, positionals } = parseArgs({
  options: {
    fresh: { type: 'boolean', default: false },
    cold: { type: 'boolean', default: false },
    workers: { type: 'string', default: '1' },
  },
  allowPositionals: true,
})
const names = positionals.length > 0 ? positionals : Object.keys(AREAS)
const unknown = names.find((name) => !Object.hasOwn(AREAS, name))
if (unknown) throw new Error(`there is no area "${unknown}"; choose from ${Object.keys(AREAS).join(', ')}`)
if (values.cold) process.env.PULSE_MUTATE_COLD = '1'

async function scoreOf(area) {
  process.env.PULSE_MUTATE_AREA = area
  const mutants = await new Stryker({
    mutate: AREAS[area].mutate,
    testRunner: 'vitest',
    plugins: ['@stryker-mutator/vitest-runner'],
    vitest: { configFile: 'test/mutation/vitest.config.ts', related: false },
    concurrency: Number(values.workers),
    // An endless loop is caught by counting its turns, so this is only for a test that waits for ever.
    timeoutMS: MINUTE,
    dryRunTimeoutMinutes: 15,
    maxTestRunnerReuse: 400,
    incremental: true,
    force: values.fresh || values.cold,
    incrementalFile: `${OUTPUT}/${area}.json`,
    reporters: ['progress', 'html'],
    htmlReporter: { fileName: `${OUTPUT}/${area}.html` },
    tempDirName: `${OUTPUT}/${area}-sandbox`,
    cleanTempDir: 'always',
    ignorePatterns: [OUTPUT, '/dist', '/console', '/.pulse-dev'],
    warnings: { slow: false },
    disableTypeChecks: false,
    // Stryker would rewrite tsconfig.json through an API that TypeScript 7 does not have.
    tsconfigFile: '',
  }).runMutationTest()
  const count = (status) => mutants.filter((mutant) => mutant.status === status).length
  const [killed, hung, uncovered] = ['Killed', 'Timeout', 'NoCoverage'].map(count)
  // Stryker's own score leaves out the mutants whose run broke. Here whatever did not die has survived.
  const survived = mutants.length - killed - hung - uncovered
  const percent = Math.floor((1000 * (killed + hung)) / mutants.length) / 10
  return { mutants: mutants.length, killed, hung, survived, uncovered, percent }
}

const scores = {}
for (const area of names) scores[area] = await scoreOf(area)
console.table(scores)
for (const area of names.filter((name) => !(scores[name].percent >= REQUIRED_PERCENT))) {
  console.error(
    `${area}: under ${REQUIRED_PERCENT}% of the mutants died; ${OUTPUT}/${area}.html shows the rest`,
  )
  process.exitCode = 1
}
