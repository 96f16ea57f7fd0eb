import { existsSync } from 'node:fs'
import { resolve } from 'node:path'
import { edgeRole } from '../../daemon/edge.ts'
import { shareFilesWithGateway } from '../../daemon/network/open-files.ts'
import { type RunningNode, startNode } from '../../daemon/node.ts'
import type { CreateGateway, CreateRole } from '../../daemon/role.ts'
import { MIB } from '../../protocols/bytes.ts'
import type { Id } from '../../protocols/canonical.ts'
import { PulseError } from '../../protocols/errors.ts'
import type { Log } from '../../protocols/runtime/log.ts'
import type { Clock } from '../../protocols/time.ts'
import { unlockKey } from '../files/key-file.ts'
import type { Config } from './config.ts'
import type { NodeFolder } from './folder.ts'

async function identityKeyOf(folder: NodeFolder, { central }: Config): Promise<Uint8Array> {
  if (!central.identity.url) return folder.readIdentityKey()
  const key = await folder.readCallersKey()
  if (existsSync(folder.identityKey)) {
    const advice = `move ${folder.identityKey}, and identity.sqlite if there is one, to identity mapping's folder`
    throw new PulseError(
      'config',
      `with central.identity.url, central must not hold its key; ${advice}`,
      'usage',
    )
  }
  return key
}

async function roleOf(folder: NodeFolder, config: Config, hasSqliteThread?: boolean): Promise<CreateRole> {
  if (config.profile === 'edge') return edgeRole({ queueBytes: config.queue_mib * MIB })
  // An edge never loads central's code or its database drivers.
  const { centralRole } = await import('../../central/role.ts')
  const readKeyring = () => folder.readKeyring()
  const identityKey = await identityKeyOf(folder, config)
  return centralRole({ dir: folder.dir, config: config.central, readKeyring, identityKey, hasSqliteThread })
}

/** A node without a gateway never loads its code. */
async function gatewayOf({ dir }: NodeFolder, { gateway }: Config): Promise<CreateGateway | undefined> {
  if (!gateway.key) return undefined
  shareFilesWithGateway()
  const { gatewayWith } = await import('../../daemon/gateway/gateway.ts')
  return gatewayWith(gateway, await unlockKey({ key: resolve(dir, gateway.key) }))
}

/** Starts a node with the role of its profile. This is the only place that wires a profile together. */
export async function startProfile(
  folder: NodeFolder,
  config: Config,
  {
    hasSqliteThread,
    ...context
  }: { network: Id; genesis?: Uint8Array; clock: Clock; log: Log; hasSqliteThread?: boolean },
): Promise<RunningNode> {
  const adminToken = await folder.readAdminToken()
  const [peerSeed, createRole] = [await folder.readPeerSeed(), await roleOf(folder, config, hasSqliteThread)]
  const files = folder.filesToBackUp(config.profile)
  const createGateway = await gatewayOf(folder, config)
  return startNode({
    ...context,
    dir: folder.dir,
    files,
    config,
    peerSeed,
    adminToken,
    createRole,
    createGateway,
  })
}
