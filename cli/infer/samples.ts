import { pipeline, Readable } from 'node:stream'
import { createGunzip } from 'node:zlib'
import { JSONParser } from '@streamparser/json'
import { isMapping } from '../../contracts/documents/source-node.ts'
import { PulseError } from '../../protocols/errors.ts'
import { openFile } from '../files/read-write.ts'

// No message here quotes the file, and so neither passes on a message of the parser.

/** Segment takes 32 KB for a message, and 500 KB for a batch. */
const MAX_SAMPLE_LENGTH = 4 * 1024 * 1024

const NOT_JSON =
  'this is not JSON, which has no comments, NaN or trailing commas, or the line before is incomplete'

/** Returns a stream's first bytes, and the whole stream. */
async function peek(source: AsyncIterable<Buffer>): Promise<[Buffer, AsyncIterable<Buffer>]> {
  const chunks = source[Symbol.asyncIterator]()
  let head = Buffer.alloc(0)
  while (head.length < 2) {
    const { done, value } = await chunks.next()
    if (done) break
    head = Buffer.concat([head, value])
  }
  async function* whole(): AsyncGenerator<Buffer> {
    yield head
    yield* { [Symbol.asyncIterator]: () => chunks }
  }
  return [head, whole()]
}

const ENCODINGS: Record<string, string> = { fffe: 'utf-16le', feff: 'utf-16be' }

/** Segment's archives are gzipped, and Windows PowerShell saves what it redirects as UTF-16. */
async function* textOf(source: AsyncIterable<Buffer>, name: string): AsyncGenerator<string> {
  let [head, bytes] = await peek(source)
  try {
    if (head.toString('hex', 0, 2) === '1f8b')
      [head, bytes] = await peek(pipeline(Readable.from(bytes), createGunzip(), () => {}))
    const decoder = new TextDecoder(ENCODINGS[head.toString('hex', 0, 2)], { fatal: true })
    for await (const chunk of bytes) yield decoder.decode(chunk, { stream: true })
    yield decoder.decode()
  } catch (error) {
    const { code = '' } = error as NodeJS.ErrnoException
    if (code.startsWith('Z_'))
      throw new PulseError('malformed', `${name} is a damaged or incomplete gzip file`)
    if (code !== 'ERR_ENCODING_INVALID_ENCODED_DATA') throw error
    throw new PulseError('malformed', `${name} is not UTF-8; save it as UTF-8`)
  }
}

function unwrap(value: unknown, visit: (message: unknown) => void): void {
  if (Array.isArray(value)) for (const each of value) visit(each)
  else if (isMapping(value) && Array.isArray(value.batch)) {
    for (const each of value.batch) visit(each)
    // A batch's own context counts for all of its messages.
    if (value.context) visit({ type: 'batch', context: value.context })
  } else visit(value)
}

/**
 * Calls `visit` with each message in a file of any size. The file is any sequence of messages, batch bodies and
 * arrays of those, with any white space. `-` is standard input.
 */
export async function readSamples(file: string, visit: (message: unknown) => void): Promise<void> {
  const name = file === '-' ? 'stdin' : file
  const source = file === '-' ? process.stdin : (await openFile(file)).createReadStream()
  const parser = new JSONParser({ separator: '' })
  const complete: unknown[] = []
  parser.onValue = ({ value, parent, stack }) => {
    const isListed =
      Array.isArray(parent) && (stack.length === 1 || (stack.length === 2 && stack[1]?.key === 'batch'))
    if (isListed) parent.pop()
    if (isListed || stack.length === 0) complete.push(value)
  }
  let [line, length] = [1, 0]
  const refuse = (problem: string): PulseError => new PulseError('malformed', `${name}:${line} ${problem}`)
  const parse = (step: () => void, problem: string): void => {
    try {
      step()
    } catch {
      throw refuse(problem)
    }
    if (complete.length > 0) length = 0
    for (const value of complete.splice(0)) unwrap(value, visit)
  }
  const advice = "give Segment's messages one after another, in an array, or as the bodies of batches"
  try {
    for await (const text of textOf(source, name)) {
      for (const part of text.split(/(?<=\n)/)) {
        length += part.length
        parse(() => parser.write(part), `${NOT_JSON}; ${advice}`)
        if (length > MAX_SAMPLE_LENGTH)
          throw refuse(`a message is over ${MAX_SAMPLE_LENGTH} characters; ${advice}`)
        if (part.endsWith('\n')) line++
      }
    }
  } finally {
    source.destroy()
  }
  parse(
    () => parser.isEnded || parser.end(),
    'the file ends in the middle of a message; remove that last part',
  )
}
