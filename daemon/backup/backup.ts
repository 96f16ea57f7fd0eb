import { randomUUID } from 'node:crypto'
import { mkdir, readFile, rename, rm, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import * as z from 'zod'
import { Id } from '../../protocols/canonical.ts'
import type { OpeningKey } from '../../protocols/crypto/sealing.ts'
import { PulseError } from '../../protocols/errors.ts'
import { formatVersion, parse, parseJson } from '../../protocols/parse.ts'
import { Profile } from '../../protocols/records/node.ts'
import { Instant } from '../../protocols/time.ts'
import { type Frames, type KeyHolders, PartKey, readPart, unlockPart, writePart } from './part.ts'

const MANIFEST = 'backup.json'
export const UNFINISHED = '.unfinished'

export const BackupPartName = z.enum(['node', 'central', 'identity'])
export type BackupPartName = z.infer<typeof BackupPartName>

const BackupSummary = z.strictObject({
  type: z.literal('backup'),
  version: formatVersion(1),
  /** Null for a standalone identity mapping service, which is not a peer. */
  network: z.nullable(Id),
  profile: z.enum([...Profile.options, 'identity']),
  taken_at: Instant,
})
export type BackupSummary = z.infer<typeof BackupSummary>

const Manifest = BackupSummary.extend({ parts: z.partialRecord(BackupPartName, PartKey) })

/**
 * The first frame of every part. Anyone can encrypt a part for the operators' public keys, so only the shared
 * secret `bond` proves that parts belong together.
 */
const Opening = z.strictObject({ summary: BackupSummary, bond: z.string() })

export interface BackupPart {
  name: BackupPartName
  custody: KeyHolders
  frames(): Frames
}

export const partFile = (folder: string, name: BackupPartName): string => join(folder, `${name}.age`)

/**
 * Writes a backup, reading the parts in the given order. The folder gets its final name only once all of it
 * is on disk.
 */
export async function writeBackup(
  folder: string,
  summary: BackupSummary,
  parts: BackupPart[],
  signal: AbortSignal,
): Promise<void> {
  const draft = folder + UNFINISHED
  const bond = randomUUID()
  await mkdir(draft, { recursive: true, mode: 0o700 })
  try {
    const keys: Partial<Record<BackupPartName, PartKey>> = {}
    for (const { name, custody, frames } of parts) {
      const all = async function* (): AsyncGenerator<unknown> {
        yield { summary, bond }
        for await (const frame of frames()) {
          signal.throwIfAborted()
          yield frame
        }
      }
      keys[name] = await writePart(partFile(draft, name), all(), custody)
    }
    await writeFile(join(draft, MANIFEST), `${JSON.stringify({ ...summary, parts: keys }, null, 2)}\n`, {
      flush: true,
    })
    await rename(draft, folder)
  } finally {
    await rm(draft, { recursive: true, force: true })
  }
}

export interface OpenBackup {
  summary: BackupSummary
  frames(part: BackupPartName): Frames
}

/** Unlocks every part first, so that a missing operator is found before anything is restored. */
export async function openBackup(folder: string, keys: OpeningKey[]): Promise<OpenBackup> {
  const file = join(folder, MANIFEST)
  const { parts, ...summary } = parseJson(Manifest, await readFile(file), file)
  const identities = new Map<string, string>()
  for (const [name, key] of Object.entries(parts)) identities.set(name, await unlockPart(name, key, keys))

  let bond: string | undefined
  return {
    summary,
    async *frames(name) {
      const frames = readPart(partFile(folder, name), identities.get(name) ?? '')
      const opening = parse(Opening, (await frames.next()).value, `the ${name} part`)
      bond ??= opening.bond
      if (opening.bond !== bond || JSON.stringify(opening.summary) !== JSON.stringify(summary)) {
        await frames.return()
        throw new PulseError('damaged', `the ${name} part does not belong to this backup`)
      }
      yield* frames
    },
  }
}
