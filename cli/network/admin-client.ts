import { existsSync } from 'node:fs'
import { isLoopback } from '../../daemon/http/listener.ts'
import { AdminClient, type ExactRequest } from '../../protocols/admin/client.ts'
import type { JsonOperation, RequestOf, ResponseOf } from '../../protocols/admin/operation.ts'
import { PulseError } from '../../protocols/errors.ts'
import { MAX_JSON_BYTES, readJsonFile } from '../files/read-write.ts'
import { NodeFolder, RunningNodeFile } from '../node/folder.ts'
import { wrongUsage } from '../program/arguments.ts'
import type { AdminOptions } from '../program/options.ts'
import type { Output } from '../terminal/output.ts'
import { withProgress } from '../terminal/progress.ts'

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
  const running = existsSync(folder.running) && (await readJsonFile(RunningNodeFile, folder.running))
  // After a crash the port may be someone else's, and must not be sent the token.
  if (!running || !isAlive(running.pid)) {
    const hint = folder.isSetUp ? `start it with: pulse-node start --dir ${dir}` : "it is not a node's folder"
    throw new PulseError('not_running', `no node is running in ${dir}; ${hint}`, 'unknown')
  }
  return { url: running.admin_url, token: await folder.readAdminToken() }
}

/** A client for the node that `--dir` or `--url` names. */
export function adminClient(options: AdminOptions): AdminClient {
  return new AdminClient({
    async locate() {
      const { url, token } = await locate(options)
      return { url: new URL(url).origin, token }
    },
    onFailure: (error) =>
      error.code === 'no_route' ? wrongUsage('only central does this, and that node is an edge') : error,
    timeout: TIMEOUT,
    maxLineLength: MAX_JSON_BYTES,
  })
}

/** Calls an operation that may take long, and shows its progress. */
export function callWithProgress<O extends JsonOperation, Given extends RequestOf<O> = RequestOf<O>>(
  output: Output,
  options: AdminOptions,
  operation: O,
  request: ExactRequest<O, Given>,
): Promise<ResponseOf<O>> {
  const client = adminClient(options)
  return withProgress(output, (calling) =>
    client.call<JsonOperation>(operation, request, calling),
  ) as Promise<ResponseOf<O>>
}
