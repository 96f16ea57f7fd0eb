import { randomUUID } from 'node:crypto'
import { open } from 'node:fs/promises'
import type { Readable } from 'node:stream'
import { fromUtf8 } from '../protocols/bytes.ts'
import { PulseError } from '../protocols/errors.ts'
import { describeIssue, parseUnambiguous } from '../protocols/parse.ts'
import { type Item, MAX_ITEM_BYTES, parseItem, salvageRevocation } from '../protocols/telemetry/batch.ts'
import { instant } from '../protocols/time.ts'
import { wrongUsage } from './arguments.ts'

const NEWLINE = 0x0a

/** A line with a problem may still have an item: the revocations that could be saved of it. */
export interface Line {
  number: number
  size: number
  item?: Item
  problem?: string
}

export interface EventFile {
  name: string
  stream: Readable
  /** Absent for a pipe, which cannot be read again. */
  size?: number
  /** The same only while the file is untouched, so that sending it again repeats its revocations and no more. */
  edition: string
}

export async function openEventFile(file: string): Promise<EventFile> {
  if (file === '-') return { name: 'stdin', stream: process.stdin, edition: randomUUID() }
  const handle = await open(file)
  const stats = await handle.stat({ bigint: true })
  if (stats.isDirectory()) throw wrongUsage(`${file} is a folder, not a file`)
  const stream = handle.createReadStream()
  return stats.isFile()
    ? { name: file, stream, size: Number(stats.size), edition: `${stats.ino}-${stats.ctimeNs}` }
    : { name: file, stream, edition: randomUUID() }
}

/** The lines of each chunk as it arrives. Of a line past the limit, only the length is kept. */
async function* splitLines(
  chunks: AsyncIterable<Buffer>,
): AsyncGenerator<{ bytes?: Buffer; size: number }[]> {
  let [parts, size]: [Buffer[], number] = [[], 0]
  const add = (part: Buffer): void => {
    size += part.length
    if (size <= MAX_ITEM_BYTES) parts.push(part)
  }
  const finish = (): { bytes?: Buffer; size: number } => {
    const line = { bytes: size <= MAX_ITEM_BYTES ? Buffer.concat(parts) : undefined, size: size + 1 }
    ;[parts, size] = [[], 0]
    return line
  }
  for await (const chunk of chunks) {
    const lines = []
    let start = 0
    for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE, start)) {
      add(chunk.subarray(start, end))
      lines.push(finish())
      start = end + 1
    }
    add(chunk.subarray(start))
    yield lines
  }
  if (size > 0) yield [finish()]
}

/** Fixes "now" once, so that a batch means the same each time it is sent. `place` names an undated revocation. */
function stamped(item: Item, place: string): Item {
  if (!('consent' in item)) return { ...item, emitted_at: item.emitted_at ?? instant(Date.now()) }
  return item.changed_at ? item : { ...item, change_id: item.change_id ?? place }
}

/** A problem never quotes the line, which may name a person. */
function readLine(bytes: Buffer | undefined, place: string): Pick<Line, 'item' | 'problem'> | undefined {
  if (!bytes) return { problem: `the line is over ${MAX_ITEM_BYTES} bytes` }
  let value: unknown
  try {
    const text = fromUtf8(bytes).trim()
    if (text === '') return undefined
    value = parseUnambiguous(text)
  } catch (error) {
    if (error instanceof PulseError) return { problem: error.message }
    const isEncoding = error instanceof TypeError
    return {
      problem: isEncoding
        ? 'the line is not UTF-8; save the file as UTF-8'
        : 'the line is not one whole JSON object',
    }
  }
  const { data, error } = parseItem(value)
  const item = data ?? salvageRevocation(value)
  return { item: item && stamped(item, place), problem: error && describeIssue(error) }
}

/** Reads NDJSON of any size, and yields the lines that are at hand together. Blank lines are passed over. */
export async function* readEventFile({ stream, edition }: EventFile): AsyncGenerator<Line[]> {
  let number = 0
  for await (const lines of splitLines(stream)) {
    yield lines.flatMap(({ bytes, size }) => {
      const content = readLine(bytes, `${edition}:${++number}`)
      return content ? [{ number, size, ...content }] : []
    })
  }
}
