import { randomUUID } from 'node:crypto'
import { fromUtf8 } from '../protocols/bytes.ts'
import { describeIssue } from '../protocols/parse.ts'
import { type Item, MAX_ITEM_BYTES, parseItem } from '../protocols/telemetry/batch.ts'
import { instant } from '../protocols/time.ts'

const NEWLINE = 0x0a

export type Line = { number: number; size: number } & ({ item: Item } | { problem: string })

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

/** Fixes "now" once, so that a batch means the same each time it is sent. */
function stamped(item: Item): Item {
  if (!('consent' in item)) return { ...item, emitted_at: item.emitted_at ?? instant(Date.now()) }
  return item.changed_at ? item : { ...item, change_id: item.change_id ?? randomUUID() }
}

/** A problem never quotes the line, which may name a person. */
function readLine(bytes: Buffer | undefined): { item: Item } | { problem: string } | undefined {
  if (!bytes) return { problem: `the line is over ${MAX_ITEM_BYTES} bytes` }
  let value: unknown
  try {
    const text = fromUtf8(bytes).trim()
    if (text === '') return undefined
    value = JSON.parse(text)
  } catch (error) {
    const isEncoding = !(error instanceof SyntaxError)
    return {
      problem: isEncoding
        ? 'the line is not UTF-8; save the file as UTF-8'
        : 'the line is not one whole JSON object',
    }
  }
  const { data, error } = parseItem(value)
  return error ? { problem: describeIssue(error) } : { item: stamped(data) }
}

/** Reads NDJSON of any size, and yields the lines that are at hand together. Blank lines are passed over. */
export async function* readEventFile(chunks: AsyncIterable<Buffer>): AsyncGenerator<Line[]> {
  let number = 0
  for await (const lines of splitLines(chunks)) {
    yield lines.flatMap(({ bytes, size }) => {
      const content = readLine(bytes)
      number++
      return content ? [{ number, size, ...content }] : []
    })
  }
}
