import { readFile } from 'node:fs/promises'
import { join } from 'node:path'
import * as z from 'zod'
import type { Level } from '../../dht/storage/level.ts'
import { MIB } from '../../protocols/bytes.ts'
import { Bytes, parse } from '../../protocols/parse.ts'
import type { Frames } from './part.ts'

/** A file of the node's folder. The pattern keeps its name from pointing outside that folder. */
export const FileFrame = z.strictObject({ file: z.string().regex(/^[a-z]+(\.[a-z]+)+$/), bytes: Bytes })
const StoreFrame = z.strictObject({ entries: z.array(z.tuple([z.string(), Bytes])) })

export async function fileFrame(dir: string, file: string): Promise<z.infer<typeof FileFrame>> {
  return { file, bytes: await readFile(join(dir, file)) }
}

/** The table of a gateway's queue. It names people, so no backup has it. */
export const GATEWAY_QUEUE = 'gateway-queue'

/** Yields the named files, and then the store as one snapshot. */
export async function* nodeFrames(dir: string, files: string[], level: Level): Frames {
  for (const file of files) yield await fileFrame(dir, file)
  let [entries, size]: [[string, Uint8Array][], number] = [[], 0]
  for await (const entry of level.iterator<string, Uint8Array>({ valueEncoding: 'view' })) {
    if (entry[0].startsWith(`!${GATEWAY_QUEUE}!`)) continue
    entries.push(entry)
    size += entry[0].length + entry[1].length
    if (size < MIB) continue
    yield { entries }
    ;[entries, size] = [[], 0]
  }
  yield { entries }
}

/** Fills the store, and returns the files by name. */
export async function restoreNode(frames: Frames, level: Level): Promise<Map<string, Uint8Array>> {
  const files = new Map<string, Uint8Array>()
  for await (const frame of frames) {
    const content = parse(z.union([FileFrame, StoreFrame]), frame, 'the node part')
    if ('file' in content) {
      files.set(content.file, content.bytes)
    } else {
      const puts = content.entries.map(([key, value]) => ({ type: 'put' as const, key, value }))
      await level.batch<string, Uint8Array>(puts, { valueEncoding: 'view', sync: true } as object)
    }
  }
  return files
}
