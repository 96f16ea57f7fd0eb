import { isUtf8 } from 'node:buffer'
import { fstatSync } from 'node:fs'
import { Readable } from 'node:stream'
import { isDeepStrictEqual } from 'node:util'
import * as z from 'zod/mini'
import { PulseError } from '../../protocols/errors.ts'
import { describeIssue, parseUnambiguous } from '../../protocols/parse.ts'
import {
  EventItem,
  MAX_ITEM_BYTES,
  parseServiceItem,
  type ServiceItem,
  salvageRevocation,
} from '../../protocols/telemetry/batch.ts'
import { type Csv, type CsvRow, openCsv, UNREADABLE } from '../files/csv.ts'
import { openFile } from '../files/read-write.ts'
import { type ConsentRow, consentTable } from './consent-table.ts'
import { RevocationIdAssigner } from './revocation-ids.ts'

const NEWLINE = 0x0a
const CompiledEvent = z.compile(EventItem)
const TABLE = /\.[ct]sv$/i

/**
 * One line of an events file. A line with a problem may still have an item, which holds the revocations that could be
 * recovered from it.
 */
export interface EventFileLine {
  number: number
  size: number
  item?: ServiceItem
  problem?: string
  /** Set for a change of consent whose item is not exactly what the line says. */
  isRespelled?: boolean
}

type Content = Omit<EventFileLine, 'number' | 'size'>

export interface EventFile {
  name: string
  /** A stream of bytes, or for a table a stream of lists of lines. */
  stream: Readable
  /** The size in bytes. It is undefined for a pipe, which cannot be read again. */
  size?: number
  revocationIds: RevocationIdAssigner
}

export async function openEventFile(file: string): Promise<EventFile> {
  if (file === '-')
    return {
      name: 'stdin',
      stream: process.stdin,
      revocationIds: new RevocationIdAssigner(fstatSync(0, { bigint: true })),
    }
  const handle = await openFile(file)
  const stats = await handle.stat({ bigint: true })
  const revocationIds = new RevocationIdAssigner(stats)
  const about = { name: file, revocationIds, ...(stats.isFile() && { size: Number(stats.size) }) }
  if (!stats.isFile() || !TABLE.test(file)) return { ...about, stream: handle.createReadStream() }
  await handle.close()
  const csv = await openCsv(file, ['identity'], { fatal: false })
  return {
    ...about,
    stream: Readable.from(tableLines(csv, consentTable(file, csv)), { highWaterMark: 0 }),
  }
}

/**
 * Turns a table's rows into lists of lines. Items are much longer than the rows that they come from, so each list is
 * limited to what fits in one batch.
 */
async function* tableLines(csv: Csv, read: (row: CsvRow) => ConsentRow[]): AsyncGenerator<EventFileLine[]> {
  let [lines, bytes]: [EventFileLine[], number] = [[], 0]
  try {
    for await (const row of csv.uncheckedRows) {
      for (const [index, { value, problem }] of read(row).entries()) {
        const size = index === 0 ? row.cells.join().length + 1 : 0
        lines.push({ number: row.line, size, ...itemOf(value, problem) })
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

/** A line that is over the limit has no text. */
interface RawLine {
  text?: string
  size: number
  isText: boolean
}

const isText = (bytes: Buffer): boolean => isUtf8(bytes) && !bytes.includes(0)

/** Yields the lines of each chunk as it arrives. If a line is over the limit, only its length is kept. */
async function* splitLines(chunks: AsyncIterable<Buffer>): AsyncGenerator<RawLine[]> {
  let [parts, size]: [Buffer[], number] = [[], 0]
  const add = (part: Buffer): void => {
    size += part.length
    if (size <= MAX_ITEM_BYTES) parts.push(part)
  }
  const finish = (): RawLine => {
    const bytes = size <= MAX_ITEM_BYTES ? Buffer.concat(parts) : undefined
    const line = { text: bytes?.toString(), size: size + 1, isText: !bytes || isText(bytes) }
    ;[parts, size] = [[], 0]
    return line
  }
  for await (const chunk of chunks) {
    const lines: RawLine[] = []
    // The lines that lie wholly inside the chunk are checked together, and are not copied.
    const areText = isText(chunk.subarray(chunk.indexOf(NEWLINE) + 1, chunk.lastIndexOf(NEWLINE) + 1))
    let start = 0
    for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE, start)) {
      if (areText && start > 0 && end - start <= MAX_ITEM_BYTES)
        lines.push({ text: chunk.toString('utf8', start, end), size: end - start + 1, isText: true })
      else {
        add(chunk.subarray(start, end))
        lines.push(finish())
      }
      start = end + 1
    }
    add(chunk.subarray(start))
    yield lines
  }
  if (size > 0) yield [finish()]
}

function itemOf(value: unknown, knownProblem?: string): Content {
  const { data, error } = parseServiceItem(value, CompiledEvent)
  const problem = knownProblem ?? (error && describeIssue(error))
  if (data && !problem)
    return { item: data, isRespelled: 'consent' in data && !isDeepStrictEqual(data, value) }
  const item = salvageRevocation(value)
  // An identity with an unreadable character may belong to somebody else.
  if (!item || item.identity.includes(UNREADABLE)) return { problem }
  return { item, problem: `${problem}; each "no" in it is sent all the same`, isRespelled: true }
}

const STRING_OR_NOT_FINITE = /("[^"\\]*(?:\\.[^"\\]*)*"?)|NaN|-?Infinity/g

/**
 * Reads a line that is not valid JSON. Such a line is never sent, but its revocations are recovered if the mistake is
 * a common one.
 */
function readBroken(text: string, knownProblem: string | undefined): Content {
  const finite = text.replace(STRING_OR_NOT_FINITE, (_, string) => string ?? 'null')
  let problem = 'the line is not one whole JSON object; write one a line, or give a table as a .csv file'
  if (/}\r\s*{/.test(text))
    problem = 'the lines end in a carriage return alone; save the file with line feeds'
  else if (/^\[|},$/.test(text))
    problem = 'the line is part of a JSON array; write one object a line, with no commas between'
  else if (finite !== text && text.startsWith('{')) problem = 'NaN and Infinity are not JSON; write null'
  try {
    return itemOf(parseUnambiguous(finite.replace(/,$/, '')), knownProblem ?? problem)
  } catch {
    return { problem: knownProblem ?? problem }
  }
}

/** Reads one line. A problem never quotes a value, because a value may identify a person. */
function readLine(line: RawLine): Content | undefined {
  if (line.text === undefined)
    return { problem: `the line is over ${MAX_ITEM_BYTES} bytes; write one object a line` }
  const knownProblem = line.isText ? undefined : 'the line is not UTF-8; save the file as UTF-8'
  // `trim` also removes a byte order mark.
  const text = line.text.trim()
  if (text === '') return undefined
  if (text.startsWith('[')) return readBroken(text, knownProblem)
  try {
    return itemOf(parseUnambiguous(text), knownProblem)
  } catch (error) {
    return error instanceof PulseError ? { problem: error.message } : readBroken(text, knownProblem)
  }
}

async function* jsonLines(stream: Readable): AsyncGenerator<EventFileLine[]> {
  let number = 0
  for await (const lines of splitLines(stream)) {
    const read: EventFileLine[] = []
    for (const line of lines) {
      number++
      const content = readLine(line)
      if (content) read.push({ number, size: line.size, ...content })
    }
    yield read
  }
}

/** Reads a file of any size, and yields the lines in groups as they become available. Blank lines are skipped. */
export async function* readEventFile({ stream, revocationIds }: EventFile): AsyncGenerator<EventFileLine[]> {
  for await (const lines of stream.readableObjectMode
    ? (stream as AsyncIterable<EventFileLine[]>)
    : jsonLines(stream)) {
    revocationIds.assign(lines)
    yield lines
  }
}
