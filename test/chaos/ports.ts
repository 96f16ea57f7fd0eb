import { randomInt } from 'node:crypto'
import { once } from 'node:events'
import { createServer } from 'node:net'
import { eventually } from './waiting.ts'

/**
 * Below the ports that Linux hands out, so that no connection takes that of a process which is down, and above
 * those that `fetch` refuses.
 */
let next = randomInt(11_000, 30_000)

export const lastingPort = (): Promise<number> =>
  eventually('a free port', async () => {
    const port = next++
    const probe = createServer().listen(port, '127.0.0.1')
    await once(probe, 'listening')
    await once(probe.close(), 'close')
    return port
  })
