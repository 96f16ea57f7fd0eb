import { type ChildProcess, spawn } from 'node:child_process'
import { once } from 'node:events'
import { closeSync, mkdirSync, openSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import type { Readable } from 'node:stream'
import { packageFile } from '../../daemon/package.ts'
import { PulseError } from '../../protocols/errors.ts'
import type { Profile } from '../../protocols/records/node.ts'
import { SECOND } from '../../protocols/time.ts'

const STOP_TIMEOUT = 10 * SECOND

export const programPath = (name: string): string => packageFile(`dist/cli/${name}.js`)

export interface DevNode {
  profile: Profile
  dir: string
  pid: number
  multiaddr: string
  /** The address for browsers. */
  websocket?: string
  admin_url: string
  public_url?: string
  gateway_url?: string
}

/**
 * Runs nodes as real processes, each of which logs to its own folder. A node that dies is not restarted, and the
 * others keep running.
 */
export class NodeSupervisor {
  readonly #children = new Set<ChildProcess>()
  #isStopping = false

  constructor(private readonly onDeath: (dir: string) => void) {}

  async start(dir: string, flags: string[]): Promise<DevNode> {
    if (this.#isStopping) throw new PulseError('stopping', 'stopped before the network was up', 'unknown')
    mkdirSync(dir, { recursive: true })
    const logFile = join(dir, 'node.log')
    const log = openSync(logFile, 'a')
    const child = spawn(
      process.execPath,
      [programPath('pulse-node'), 'start', '--json', '--dir', dir, ...flags],
      {
        stdio: ['ignore', 'pipe', log],
        // A throwaway network must never write to a database that was set up for a real one.
        env: { ...process.env, PULSE_DATABASE: '', PULSE_READ_REPLICA: '', PULSE_IDENTITY_DATABASE: '' },
      },
    )
    closeSync(log)
    this.#children.add(child)
    child.once('exit', () => this.#children.delete(child))

    for await (const line of createInterface(child.stdout as Readable)) {
      const { profile, multiaddr, websocket, admin_url, public_url, gateway_url } = JSON.parse(line)
      child.once('exit', () => this.#isStopping || this.onDeath(dir))
      return {
        profile,
        dir,
        pid: child.pid as number,
        multiaddr,
        websocket,
        admin_url,
        public_url,
        gateway_url,
      }
    }
    const logTail = readFileSync(logFile, 'utf8').trimEnd().split('\n').slice(-3).join('\n')
    throw new PulseError('node_failed', `the node in ${dir} did not start:\n${logTail}`)
  }

  async stop(): Promise<void> {
    this.#isStopping = true
    await Promise.all(
      [...this.#children].map(async (child) => {
        const timer = setTimeout(() => child.kill('SIGKILL'), STOP_TIMEOUT)
        child.kill('SIGTERM')
        await once(child, 'exit')
        clearTimeout(timer)
      }),
    )
  }
}
