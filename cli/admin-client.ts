import { existsSync } from 'node:fs'
import { isLoopback } from '../daemon/listener.ts'
import { type Answer, messageOf, PulseError } from '../protocols/errors.ts'
import { wrongUsage } from './arguments.ts'
import { readJsonFile } from './files.ts'
import { NodeFolder, Running } from './node/folder.ts'
import type { AdminOptions } from './options.ts'

const TIMEOUT = 290_000

function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0)
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'EPERM'
  }
}

export async function locate({ dir, url }: AdminOptions): Promise<{ url: string; token: string }> {
  if (url) {
    if (!URL.canParse(url)) throw wrongUsage(`--url: ${url} is not a URL`)
    const { protocol, hostname } = new URL(url)
    if (protocol !== 'https:' && !isLoopback(hostname))
      throw wrongUsage('--url: the token would cross the network in the clear; use https')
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

interface Call {
  /** It makes the call a POST. */
  body?: object
  signal?: AbortSignal
}

function unreachable(error: unknown): PulseError {
  if (error instanceof PulseError) return error
  return new PulseError(
    'unreachable',
    `the node did not answer: ${messageOf((error as Error).cause ?? error)}`,
    'unknown',
  )
}

async function request(options: AdminOptions, path: string, { body, signal }: Call): Promise<Response> {
  const { url, token } = await locate(options)
  const response = await fetch(new URL(path, url), {
    method: body ? 'POST' : 'GET',
    headers: { authorization: `Bearer ${token}`, ...(body && { 'content-type': 'application/json' }) },
    body: body && JSON.stringify(body),
    redirect: 'error',
    signal,
  })
  if (response.ok) return response
  const { code, message, answer }: { code: string; message: string; answer: Answer } = (await response.json())
    .error
  throw code === 'no_route'
    ? wrongUsage('only central does this, and that node is an edge')
    : new PulseError(code, message, answer)
}

/** Calls the admin API of a node that one runs. */
export async function callAdmin<T>(options: AdminOptions, path: string, body?: object): Promise<T> {
  try {
    return await (await request(options, path, { body, signal: AbortSignal.timeout(TIMEOUT) })).json()
  } catch (error) {
    throw unreachable(error)
  }
}

/** For routes that answer with lines of JSON, for as long as they take. */
export async function* streamAdmin<T>(options: AdminOptions, path: string, call: Call): AsyncGenerator<T> {
  try {
    const { body } = await request(options, path, call)
    let rest = ''
    for await (const text of (body as NonNullable<typeof body>).pipeThrough(new TextDecoderStream())) {
      const lines = (rest + text).split('\n')
      rest = lines.pop() as string
      for (const line of lines) if (line) yield JSON.parse(line)
    }
  } catch (error) {
    throw unreachable(error)
  }
}
