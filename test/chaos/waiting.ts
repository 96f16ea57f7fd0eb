import { setTimeout as sleep } from 'node:timers/promises'
import { MINUTE, SECOND } from '../../protocols/time.ts'

/** Longer than any timeout or claim that a node may have to sit out, also on a loaded machine. */
export const PATIENCE = 4 * MINUTE

/** Repeats `attempt` until it no longer throws. */
export async function eventually<T>(what: string, attempt: () => T | Promise<T>): Promise<T> {
  const deadline = performance.now() + PATIENCE
  for (;;) {
    try {
      return await attempt()
    } catch (cause) {
      if (performance.now() > deadline) throw new Error(`waited in vain for ${what}`, { cause })
      await sleep(SECOND / 4)
    }
  }
}
