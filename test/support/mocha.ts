import { afterEach, beforeEach, describe, expect, it, vi } from 'vitest'
import { afterThisFile } from './cleanup.ts'

/** Gives libp2p's compliance suites the globals of Mocha. They assert with a chai of their own, by throwing. */
export function useMochaGlobals() {
  const hook =
    (register) =>
    (...args) =>
      register(() => args.at(-1)())
  const test = (name, body) =>
    it(name, async (context) => {
      const mocha = { timeout: () => {}, skip: () => context.skip() }
      await expect(body.call(mocha)).resolves.toBeUndefined()
    })
  const globals = { describe, it: test, beforeEach: hook(beforeEach), afterEach: hook(afterEach) }
  for (const [name, value] of Object.entries(globals)) vi.stubGlobal(name, value)
  afterThisFile(vi.unstubAllGlobals)
}
