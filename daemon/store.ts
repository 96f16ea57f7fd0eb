import { join } from 'node:path'
import { Level } from 'level'
import type { Level as Store } from '../dht/storage.ts'
import { messageOf, PulseError } from '../protocols/errors.ts'

/** Level's lock is also what keeps a second daemon out of a folder. */
export async function openStore(dir: string): Promise<Store> {
  const level = new Level(join(dir, 'store'))
  try {
    await level.open()
    // Level's types recurse through `hooks`, and whether they match depends on the order in which tsc meets them.
    return level as unknown as Store
  } catch (error) {
    const { cause } = error as { cause?: { code?: string } }
    if (cause?.code === 'LEVEL_LOCKED') {
      throw new PulseError('locked', `another node is already running in ${dir}; stop it first`)
    }
    throw new PulseError('store', `cannot open the store in ${dir}: ${messageOf(cause ?? error)}`)
  }
}
