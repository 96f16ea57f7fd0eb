import { join } from 'node:path'
import type { Status } from '../../daemon/status.ts'
import { PulseError } from '../../protocols/errors.ts'
import { MAIN_CHANNEL } from '../../protocols/records/registry.ts'
import { pause, SECOND } from '../../protocols/time.ts'
import { callAdmin } from '../admin-client.ts'
import type { DevNetwork } from './network.ts'
import type { DevNode, Supervisor } from './supervisor.ts'

const SETTLE_TIMEOUT = 60 * SECOND

export interface Databases {
  database?: string
  identityDatabase?: string
}

export async function startNodes(
  supervisor: Supervisor,
  dir: string,
  { network, genesis, centralDir }: DevNetwork,
  { edges, database, identityDatabase }: Databases & { edges: number },
): Promise<DevNode[]> {
  const central = await supervisor.start(centralDir, [
    ...['--genesis', genesis],
    ...(database ? ['--database', database] : []),
    ...(identityDatabase ? ['--identity-database', identityDatabase] : []),
  ])
  const starting = Array.from({ length: edges }, (_, index) =>
    supervisor.start(join(dir, `edge-${index + 1}`), ['--network', network, '--peer', central.multiaddr]),
  )
  return [central, ...(await Promise.all(starting))]
}

/** Waits until every node holds the pointer and its bundle, and the edges have found each other. */
export async function settled(nodes: DevNode[], sequence: number, signal?: AbortSignal): Promise<void> {
  const deadline = performance.now() + SETTLE_TIMEOUT
  const isReady = ({ channels, problems, peers }: Status): boolean =>
    (channels[MAIN_CHANNEL]?.monotonic_seq ?? 0) >= sequence &&
    peers >= Math.min(2, nodes.length - 1) &&
    !problems.some(({ code }) => code === 'bundle_missing')
  for (const { dir } of nodes) {
    while (!isReady(await callAdmin({ dir }, '/api/status'))) {
      if (performance.now() > deadline) throw new PulseError('timeout', `the node in ${dir} did not catch up`)
      await pause(50, signal)
    }
  }
}
