import { basename, join } from 'node:path'
import { ADMIT_NODE, FORGET_NODE, LIST_FLEET } from '../../protocols/admin/fleet.ts'
import { GET_STATUS, type NodeStatus } from '../../protocols/admin/node.ts'
import { PulseError } from '../../protocols/errors.ts'
import { MAIN_CHANNEL } from '../../protocols/records/registry.ts'
import { pause, SECOND } from '../../protocols/time.ts'
import { adminClient } from '../network/admin-client.ts'
import type { DevNetwork } from './network.ts'
import type { DevNode, NodeSupervisor } from './supervisor.ts'

const SETTLE_TIMEOUT = 60 * SECOND

export interface DatabaseUrls {
  database?: string
  identityDatabase?: string
}

export async function startNodes(
  supervisor: NodeSupervisor,
  dir: string,
  { network, genesis, centralDir, keys }: DevNetwork,
  { edges, database, identityDatabase, hasGateway }: DatabaseUrls & { edges: number; hasGateway?: boolean },
): Promise<DevNode[]> {
  // The gateway runs on the first edge if there is one, so that it works while central is down.
  const gateway = hasGateway ? ['--gateway-key', keys.service] : []
  const central = await supervisor.start(centralDir, [
    ...['--genesis', genesis],
    ...(edges === 0 ? gateway : []),
    ...(database ? ['--database', database] : []),
    ...(identityDatabase ? ['--identity-database', identityDatabase] : []),
  ])
  const starting = Array.from({ length: edges }, (_, index) =>
    supervisor.start(join(dir, `edge-${index + 1}`), [
      '--network',
      network,
      '--peer',
      central.multiaddr,
      ...(index === 0 ? gateway : []),
    ]),
  )
  const started = await Promise.all(starting)
  await admitToFleet(started, centralDir)
  return [central, ...started]
}

/** Admits these edges to the fleet, and removes the edges of an earlier run that had more of them. */
async function admitToFleet(edges: DevNode[], dir: string): Promise<void> {
  const wanted = new Map(
    edges.map((edge) => [edge.multiaddr.split('/').at(-1) as string, basename(edge.dir)]),
  )
  const { nodes } = await adminClient({ dir }).call(LIST_FLEET)
  for (const { peer_id, name, standing } of nodes) {
    if (standing === 'member' && !wanted.delete(peer_id) && /^edge-\d+$/.test(name ?? ''))
      await adminClient({ dir }).call(FORGET_NODE, { peer_id })
  }
  for (const [peer_id, name] of wanted) await adminClient({ dir }).call(ADMIT_NODE, { peer_id, name })
}

/** Waits until every node holds the pointer and its bundle, and the edges have found each other. */
export async function untilNodesSynced(
  nodes: DevNode[],
  sequence: number,
  signal?: AbortSignal,
): Promise<void> {
  const deadline = performance.now() + SETTLE_TIMEOUT
  const isReady = ({ channels, problems, peers }: NodeStatus): boolean =>
    (channels[MAIN_CHANNEL]?.monotonic_seq ?? 0) >= sequence &&
    peers >= Math.min(2, nodes.length - 1) &&
    !problems.some(({ code }) => code === 'bundle_missing' || code === 'no_peer')
  for (const { dir } of nodes) {
    while (!isReady(await adminClient({ dir }).call(GET_STATUS))) {
      if (performance.now() > deadline) throw new PulseError('timeout', `the node in ${dir} did not catch up`)
      await pause(50, signal)
    }
  }
}
