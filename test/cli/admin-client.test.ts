import { once } from 'node:events'
import { createServer } from 'node:http'
import { expect, it, onTestFinished } from 'vitest'
import { command } from '../support/commands.ts'

it.for(['<h1>Bad Gateway</h1>', '{"message":"no upstream"}'])(
  "names the status when a proxy answers %s in the node's place",
  async (body) => {
    const proxy = createServer((_request, response) => response.writeHead(502).end(body))
    onTestFinished(() => proxy.close().closeAllConnections())
    await once(proxy.listen(0, '127.0.0.1'), 'listening')
    const url = `http://127.0.0.1:${proxy.address().port}`
    const { code, stderr } = await command(['decision', 'list', '--url', url], { PULSE_TOKEN: 'any' })
    expect([code, stderr]).toEqual([3, expect.stringContaining(`${url} answered HTTP 502`)])
  },
)
