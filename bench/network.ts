import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { createInterface } from 'node:readline'
import { setUpNode } from '../cli/actions/node-init.ts'
import type { DevNetwork } from '../cli/dev/network.ts'
import { type DevNode, programPath } from '../cli/dev/supervisor.ts'

export interface BenchNetwork extends Pick<DevNetwork, 'network' | 'keys'> {
  dir: string
  nodes: [DevNode, ...DevNode[]]
  stop(): Promise<void>
}

export type Databases = Record<'database' | 'identityDatabase', string>

/** Runs the built `pulse dev` in a temporary folder, with the given bundle in force. */
export async function startNetwork(
  files: Map<string, string>,
  edges: number,
  databases?: Databases,
): Promise<BenchNetwork> {
  const dir = await mkdtemp(join(tmpdir(), 'pulse-bench-'))
  for (const [path, text] of files) {
    await mkdir(dirname(join(dir, 'bundle', path)), { recursive: true })
    await writeFile(join(dir, 'bundle', path), text)
  }
  if (databases) await setUpNode({ dir: join(dir, 'central'), profile: 'central', ...databases })
  const flags = ['--dir', dir, '--bundle', join(dir, 'bundle'), '--edges', `${edges}`, '--json']
  const child = spawn(process.execPath, [programPath('pulse'), 'dev', ...flags], {
    stdio: ['ignore', 'pipe', 'ignore'],
  })
  const stop = async (): Promise<void> => {
    if (child.kill()) await once(child, 'exit')
    await rm(dir, { recursive: true })
  }
  for await (const line of createInterface(child.stdout)) return { ...JSON.parse(line), dir, stop }
  throw new Error(`pulse dev did not start; its logs are in ${dir}`)
}
