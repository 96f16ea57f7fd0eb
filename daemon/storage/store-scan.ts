import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import type { Level } from '../../dht/storage/level.ts'
import { fromUtf8 } from '../../protocols/bytes.ts'
import { idOfBytes } from '../../protocols/canonical.ts'
import { decodeCbor } from '../../protocols/cbor.ts'
import { Manifest, partsOf } from '../../protocols/manifest.ts'

const ARTIFACTS = '!artifacts!'
const json = (bytes: Uint8Array): unknown => JSON.parse(fromUtf8(bytes))

/** How to read the values under each prefix. The relay queue has checksums of its own. */
const READERS: [RegExp, (bytes: Uint8Array) => unknown][] = [
  [/^!(records![1236]\/|reports!|witness!|meta!(stamp|gateway-sent)$)/, json],
  [/^!running-time!/, decodeCbor],
]

/**
 * The scan skips the archive. It is too large to read at each start, and anyone who fetches its headers
 * verifies them against a root.
 */
const RANGES = [{ lt: '!archive-' }, { gte: '!archive.' }]

function isReadable(key: string, bytes: Uint8Array): boolean {
  if (key.startsWith(ARTIFACTS)) return key === ARTIFACTS + idOfBytes(bytes)
  try {
    READERS.find(([prefix]) => prefix.test(key))?.[1](bytes)
    return true
  } catch {
    return false
  }
}

/**
 * Finds the keys whose values are damaged, because LevelDB does not verify its tables' checksums. A bundle
 * that lacks a part is included, so that it is fetched again. Throws if LevelDB cannot read a table at all.
 */
export async function damagedKeys(level: Level): Promise<string[]> {
  const damaged: string[] = []
  const artifacts = new Map<string, string[]>()
  for (const range of RANGES) {
    for await (const [key, bytes] of level.iterator<string, Uint8Array>({
      ...range,
      valueEncoding: 'view',
    })) {
      if (!isReadable(key, bytes)) damaged.push(key)
      else if (key.startsWith(ARTIFACTS)) {
        const { data } = Manifest.safeParse(json(bytes))
        artifacts.set(key, data ? partsOf(data) : [])
      }
    }
  }
  const partial = [...artifacts].filter(([, parts]) => parts.some((id) => !artifacts.has(ARTIFACTS + id)))
  return [...damaged, ...partial.map(([key]) => key)]
}

/**
 * The number of damaged bytes that LevelDB skipped in its write-ahead log. It reports them only in its own
 * log file.
 */
export function droppedBytes(location: string): number {
  const file = join(location, 'LOG')
  const drops = existsSync(file) ? readFileSync(file, 'utf8').matchAll(/dropping (\d+) bytes/g) : []
  return [...drops].reduce((sum, [, bytes]) => sum + Number(bytes), 0)
}
