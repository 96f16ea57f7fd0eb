import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { CREATE_WRITE_KEY } from '../../protocols/admin/write-keys.ts'
import { PulseError } from '../../protocols/errors.ts'
import { PRIVATE, readText, replaceFile } from '../files/read-write.ts'
import { adminClient } from '../network/admin-client.ts'
import type { DevNode } from './supervisor.ts'

export interface DevGateway {
  url: string
  write_key: string
  /** The folder of the node that runs it. */
  dir: string
}

/** Gives the network's gateway a secret write key, which is the same at every start in one folder. */
export async function openDevGateway(dir: string, nodes: DevNode[]): Promise<DevGateway> {
  const node = nodes.findLast(({ gateway_url }) => gateway_url) as DevNode
  const file = join(dir, 'keys', 'write-key.txt')
  const saved = existsSync(file) ? (await readText(file)).trim() : undefined
  const { write_key } = await adminClient({ dir: node.dir })
    .call(CREATE_WRITE_KEY, { name: 'dev', write_key: saved })
    .catch((error: unknown) => {
      if (saved && error instanceof PulseError && error.code === 'exists') return { write_key: saved }
      throw error
    })
  if (!saved) await replaceFile(file, `${write_key}\n`, PRIVATE)
  return { url: node.gateway_url as string, write_key, dir: node.dir }
}
