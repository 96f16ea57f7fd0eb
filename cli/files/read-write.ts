import { type FileHandle, mkdir, open, readFile, rename, rm, stat, writeFile } from 'node:fs/promises'
import { dirname } from 'node:path'
import writeFileAtomic from 'write-file-atomic'
import type * as z from 'zod'
import { ContractError, fileDiagnostic } from '../../contracts/documents/diagnostics.ts'
import { fromUtf8 } from '../../protocols/bytes.ts'
import { PulseError } from '../../protocols/errors.ts'
import { parseJson, parseUnambiguous, type Schema } from '../../protocols/parse.ts'

export const PRIVATE = 0o600
export const MAX_JSON_BYTES = 32 * 1024 * 1024

export const prettyJson = (value: unknown): string => `${JSON.stringify(value, null, 2)}\n`

/**
 * Opens a file that the user named. It checks for a folder first, because the system's own error for that does not
 * name the path.
 */
export async function openFile(file: string): Promise<FileHandle> {
  if ((await stat(file)).isDirectory())
    throw new PulseError('not_a_file', `${file} is a folder, not a file`, 'usage')
  return open(file)
}

export async function readText(file: string): Promise<string> {
  const bytes = await readFile(file)
  try {
    return fromUtf8(bytes)
  } catch {
    throw new ContractError([fileDiagnostic(file, 'encoding', 'this file is not UTF-8; save it as UTF-8')])
  }
}

export async function readJsonFile<S extends Schema>(schema: S, file: string): Promise<z.output<S>> {
  const handle = await openFile(file)
  try {
    if ((await handle.stat()).size > MAX_JSON_BYTES)
      throw new PulseError('too_large', `${file} is over ${MAX_JSON_BYTES} bytes`)
    return parseJson(schema, await handle.readFile(), file, parseUnambiguous)
  } finally {
    await handle.close()
  }
}

/** Replaces a file atomically, so that a crash leaves either the old file or the new one. */
export function replaceFile(file: string, text: string, mode?: number): Promise<void> {
  return writeFileAtomic(file, text, mode ? { mode } : {})
}

/** Writes a file that is too large to hold in memory. The file gets its name only once it is complete. */
export async function fillFile<T>(
  file: string,
  fill: (draft: FileHandle) => Promise<T>,
  mode?: number,
): Promise<T> {
  const unfinished = `${file}.unfinished`
  const draft = await open(unfinished, 'w', mode)
  try {
    const result = await fill(draft)
    await draft.sync()
    await rename(unfinished, file)
    return result
  } finally {
    await draft.close()
    await rm(unfinished, { force: true })
  }
}

/** Writes a new file, and never overwrites an existing one. This is for what cannot be made again, such as a key. */
export async function createFile(file: string, text: string, mode?: number): Promise<void> {
  await mkdir(dirname(file), { recursive: true })
  try {
    await writeFile(file, text, { flag: 'wx', mode, flush: true })
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'EEXIST') throw error
    throw new PulseError('exists', `${file} already exists; choose another name, or move it away`)
  }
}
