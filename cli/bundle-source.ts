import type { Bundle } from '../contracts/bundle.ts'
import { loadBundle } from '../contracts/compile.ts'
import { Id } from '../protocols/canonical.ts'
import { argument } from './arguments.ts'
import { readBundleFolder } from './bundle-folder.ts'
import type { FederationOptions } from './options.ts'

/** Compiles a folder, or fetches a published bundle by its id. Only the second loads libp2p. */
export async function readBundle(source: string, options: FederationOptions): Promise<Bundle> {
  if (!source.startsWith('b3:')) return readBundleFolder(source)
  const id = argument(Id, source, source)
  const { visit } = await import('./federation.ts')
  return loadBundle(id, await visit(options, (visitor) => visitor.bundle(id)))
}
