import { existsSync } from 'node:fs'
import { type Answer, messageOf, PulseError } from '../protocols/errors.ts'
import { wrongUsage } from './arguments.ts'
import { readJsonFile } from './files.ts'
import { NodeFolder, Running } from './node-folder.ts'
import type { AdminOptions } from './options.ts'

const TIMEOUT = 120_000

function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0)
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'EPERM'
  }
}

async function locate({ dir, url }: AdminOptions): Promise<{ url: string; token: string }> {
  if (url) {
    if (!URL.canParse(url)) throw wrongUsage(`--url: ${url} is not a URL`)
    if (!process.env.PULSE_TOKEN) throw wrongUsage("--url needs the node's admin token in PULSE_TOKEN")
    return { url, token: process.env.PULSE_TOKEN }
  }
  if (!dir) throw wrongUsage("give the node's folder with --dir, or its admin URL with --url")
  const folder = new NodeFolder(dir)
  const running = existsSync(folder.running) && (await readJsonFile(Running, folder.running))
  // After a crash the port may be someone else's, and must not be sent the token.
  if (!running || !isAlive(running.pid)) {
    const hint = folder.isSetUp ? `start it with: pulse-node start --dir ${dir}` : "it is not a node's folder"
    throw new PulseError('not_running', `no node is running in ${dir}; ${hint}`, 'unknown')
  }
  return { url: running.admin_url, token: await folder.readAdminToken() }
}

/** Calls the admin API of a node that one runs. A `body` makes it a POST. */
export async function callAdmin<T>(options: AdminOptions, path: string, body?: object): Promise<T> {
  const { url, token } = await locate(options)
  let reply: { error?: { code: string; message: string; answer: Answer } }
  try {
    const response = await fetch(new URL(path, url), {
      method: body ? 'POST' : 'GET',
      headers: { authorization: `Bearer ${token}`, ...(body && { 'content-type': 'application/json' }) },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(TIMEOUT),
    })
    reply = await response.json()
  } catch (error) {
    const cause = messageOf((error as Error).cause ?? error)
    throw new PulseError('unreachable', `the node at ${url} did not answer: ${cause}`, 'unknown')
  }
  if (reply.error?.code === 'no_route') throw wrongUsage('only central does this, and that node is an edge')
  if (reply.error) throw new PulseError(reply.error.code, reply.error.message, reply.error.answer)
  return reply as T
}
