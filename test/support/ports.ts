import { once } from 'node:events'
import { createServer } from 'node:net'

/** Above the ports that Linux hands out. Each worker has every eighth. */
const [FIRST, STRIDE, EACH] = [61_000, 8, 560]

let turn = process.pid

/**
 * A port that no other test of this run is given. All federations have the same keys, so a node that goes on
 * dialling one that has stopped must not find another test's node there.
 */
export async function ownPort() {
  for (let attempt = 1; ; attempt++) {
    const port = FIRST + STRIDE * (turn++ % EACH) + (process.env.VITEST_POOL_ID % STRIDE)
    const probe = createServer().listen(port, '127.0.0.1')
    try {
      await once(probe, 'listening')
      await once(probe.close(), 'close')
      return port
    } catch (error) {
      if (attempt === EACH) throw error
    }
  }
}
