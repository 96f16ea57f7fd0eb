import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createDevNetwork, type DevNetwork, publishBundle } from '../cli/dev/network.ts'
import { type DatabaseUrls, startNodes, untilNodesSynced } from '../cli/dev/nodes.ts'
import { type DevNode, NodeSupervisor } from '../cli/dev/supervisor.ts'
import type { Bundle } from '../contracts/bundle.ts'

export interface BenchNetwork extends Pick<DevNetwork, 'network' | 'keys'> {
  dir: string
  nodes: [DevNode, ...DevNode[]]
  stop(): Promise<void>
}

/** Runs the built `pulse-node` with its stock settings in a temporary folder, with the bundle in force. */
export async function startNetwork(
  bundle: Bundle,
  edges: number,
  databases?: DatabaseUrls,
  configure?: (centralDir: string) => Promise<void>,
): Promise<BenchNetwork> {
  const dir = await mkdtemp(join(tmpdir(), 'pulse-bench-'))
  const supervisor = new NodeSupervisor((nodeDir) => console.error(`the node in ${nodeDir} has stopped`))
  const founded = await createDevNetwork(dir)
  const { network, keys } = founded
  await configure?.(founded.centralDir)
  try {
    const nodes = (await startNodes(supervisor, dir, founded, {
      edges,
      ...databases,
    })) as BenchNetwork['nodes']
    await untilNodesSynced(
      nodes,
      await publishBundle({ network, peer: [nodes[0].multiaddr] }, keys.signers, bundle, false),
    )
    return {
      network,
      keys,
      dir,
      nodes,
      stop: () => supervisor.stop().then(() => rm(dir, { recursive: true })),
    }
  } catch (error) {
    await supervisor.stop()
    throw error
  }
}
