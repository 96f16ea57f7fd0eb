import { randomUUID } from 'node:crypto'
import { Readable } from 'node:stream'
import { fromUtf8 } from '../../protocols/bytes.ts'
import { PulseError } from '../../protocols/errors.ts'
import { describeIssue, parseUnambiguous } from '../../protocols/parse.ts'
import {
  MAX_ITEM_BYTES,
  parseServiceItem,
  type ServiceItem,
  salvageRevocation,
} from '../../protocols/telemetry/batch.ts'
import { instant } from '../../protocols/time.ts'
import { type Csv, type CsvRow, openCsv } from '../csv.ts'
import { openFile } from '../files.ts'
import { consentTable, type Statement } from './consent-table.ts'

const NEWLINE = 0x0a
const TABLE = /\.[ct]sv$/i

/** A line with a problem may still have an item: the revocations that could be saved of it. */
export interface Line {
  number: number
  size: number
  item?: ServiceItem
  problem?: string
}

export interface EventFile {
  name: string
  /** Of bytes, or for a table of lists of lines. */
  stream: Readable
  /** Absent for a pipe, which cannot be read again. */
  size?: number
  /** The same only while the file is untouched, so that sending it again repeats its revocations and no more. */
  edition: string
}

export async function openEventFile(file: string): Promise<EventFile> {
  if (file === '-') return { name: 'stdin', stream: process.stdin, edition: randomUUID() }
  const handle = await openFile(file)
  const stats = await handle.stat({ bigint: true })
  const edition = stats.isFile() ? `${stats.ino}-${stats.ctimeNs}` : randomUUID()
  const about = { name: file, edition, ...(stats.isFile() && { size: Number(stats.size) }) }
  if (!stats.isFile() || !TABLE.test(file)) return { ...about, stream: handle.createReadStream() }
  await handle.close()
  const csv = await openCsv(file, ['identity'])
  return {
    ...about,
    stream: Readable.from(tableLines(csv, consentTable(file, csv), edition), { highWaterMark: 0 }),
  }
}

/** As items, rows are much longer than in the file, so each list is kept to what fits in one batch. */
async function* tableLines(
  csv: Csv,
  read: (row: CsvRow) => Statement[],
  edition: string,
): AsyncGenerator<Line[]> {
  let [lines, bytes]: [Line[], number] = [[], 0]
  try {
    for await (const row of csv.uncheckedRows) {
      for (const [index, { value, problem }] of read(row).entries()) {
        const size = index === 0 ? row.cells.join().length + 1 : 0
        lines.push({ number: row.line, size, ...itemOf(value, `${edition}:${row.line}`, problem) })
        bytes += Buffer.byteLength(JSON.stringify(value))
      }
      if (bytes < MAX_ITEM_BYTES) continue
      yield lines
      ;[lines, bytes] = [[], 0]
    }
  } catch (error) {
    yield lines
    throw error
  }
  yield lines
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
function stamped(item: ServiceItem, place: string): ServiceItem {
  if ('contact' in item) return item
  if (!('consent' in item)) return { ...item, emitted_at: item.emitted_at ?? instant(Date.now()) }
  return item.changed_at ? item : { ...item, change_id: item.change_id ?? place }
}

function itemOf(value: unknown, place: string, problem?: string): Pick<Line, 'item' | 'problem'> {
  const { data, error } = parseServiceItem(value)
  const item = (problem ? undefined : data) ?? salvageRevocation(value)
  return { item: item && stamped(item, place), problem: problem ?? (error && describeIssue(error)) }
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
    if (error instanceof TypeError) return { problem: 'the line is not UTF-8; save the file as UTF-8' }
    return {
      problem: 'the line is not one whole JSON object; write one a line, or give a table as a .csv file',
    }
  }
  return itemOf(value, place)
}

/** Reads a file of any size, and yields the lines that are at hand together. Blank lines are passed over. */
export async function* readEventFile({ stream, edition }: EventFile): AsyncGenerator<Line[]> {
  if (stream.readableObjectMode) return yield* stream
  let number = 0
  for await (const lines of splitLines(stream)) {
    yield lines.flatMap(({ bytes, size }) => {
      const content = readLine(bytes, `${edition}:${++number}`)
      return content ? [{ number, size, ...content }] : []
    })
  }
}
