import { createContext, Script } from 'node:vm'
import fc from 'fast-check'
import { expect } from 'vitest'
import { PulseError } from '../../protocols/errors.ts'
import { SECOND } from '../../protocols/time.ts'

// `npm test` tries the same few mutants each time. `npm run fuzz` sets these two, and goes on for longer.
const { PULSE_FUZZ_SEED: seed = 1, PULSE_FUZZ_SECONDS: seconds } = process.env

/** A thousand times what any sample takes, so that a loaded machine is not taken for a hang. */
const HANG = 20 * SECOND

const [call, context] = [new Script('work()'), createContext({})]

/** No timer can interrupt a loop, but V8's watchdog can. */
const watched = (work) => call.runInContext(Object.assign(context, { work }), { timeout: HANG })

/**
 * Hands mutants to `read`, which must return or throw a `PulseError`, and soon. `judge` sees what it returned,
 * and throws if that is a forgery. `sample` must be read and pass, or the mutants would prove nothing.
 */
export async function fuzz({ sample, mutants, read, judge = () => {}, runs = 80 }) {
  await judge(await read(sample), sample)
  let [tried, refused] = [0, 0]
  const holds = async (mutant) => {
    tried++
    let result
    try {
      result = await watched(() => read(mutant))
    } catch (error) {
      if (!(error instanceof PulseError)) throw error
      refused++
      return
    }
    await judge(result, mutant)
  }
  const length = seconds
    ? { numRuns: Infinity, interruptAfterTimeLimit: seconds * SECOND }
    : { numRuns: runs }
  await fc.assert(fc.asyncProperty(mutants, holds), { seed: Number(seed), timeout: HANG, ...length })
  if (seconds) console.log(`${tried} mutants, ${refused} refused`)
  expect(refused).toBeGreaterThan(0)
}

/** For readers that answer with a refusal where others throw one. */
export function refuse(reason = 'refused') {
  throw new PulseError('malformed', reason)
}
