import { createReadStream } from 'node:fs'
import { mkdir, readFile, stat, writeFile } from 'node:fs/promises'
import { dirname } from 'node:path'
import { createInterface } from 'node:readline'
import { Readable } from 'node:stream'
import writeFileAtomic from 'write-file-atomic'
import type * as z from 'zod'
import { PulseError } from '../protocols/errors.ts'
import { parseJson, parseUnambiguous } from '../protocols/parse.ts'

export const PRIVATE = 0o600
export const MAX_JSON_BYTES = 32 * 1024 * 1024

export const prettyJson = (value: unknown): string => `${JSON.stringify(value, null, 2)}\n`

export async function readJsonFile<S extends z.ZodType>(schema: S, file: string): Promise<z.output<S>> {
  const stats = await stat(file)
  if (stats.isDirectory()) throw new PulseError('not_a_file', `${file} is a folder, not a file`, 'usage')
  if (stats.size > MAX_JSON_BYTES)
    throw new PulseError('too_large', `${file} is over ${MAX_JSON_BYTES} bytes`)
  return parseJson(schema, await readFile(file), file, parseUnambiguous)
}

/** For a file of JSON lines, which may be of any length as long as each line is not. */
export async function* linesOf(file: string): AsyncGenerator<string> {
  async function* chunks(): AsyncGenerator<Buffer> {
    let unended = 0
    for await (const chunk of createReadStream(file) as AsyncIterable<Buffer>) {
      const end = chunk.lastIndexOf('\n')
      unended = end < 0 ? unended + chunk.length : chunk.length - end - 1
      if (unended > MAX_JSON_BYTES)
        throw new PulseError('too_large', `${file} has a line of over ${MAX_JSON_BYTES} bytes`)
      yield chunk
    }
  }
  yield* createInterface({ input: Readable.from(chunks()), crlfDelay: Infinity })
}

/** A crash leaves the old file or the new one, never a part. */
export function replaceFile(file: string, text: string, mode?: number): Promise<void> {
  return writeFileAtomic(file, text, mode ? { mode } : {})
}

/** For what cannot be made again, such as a key: an existing file is never overwritten. */
export async function createFile(file: string, text: string, mode?: number): Promise<void> {
  await mkdir(dirname(file), { recursive: true })
  try {
    await writeFile(file, text, { flag: 'wx', mode, flush: true })
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'EEXIST') throw error
    throw new PulseError('exists', `${file} already exists; choose another name, or move it away`)
  }
}
