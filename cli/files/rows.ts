import { once } from 'node:events'
import { existsSync } from 'node:fs'
import { stringify } from 'csv-stringify/sync'
import { PulseError } from '../../protocols/errors.ts'
import { fillFile, PRIVATE } from './read-write.ts'

const CHUNK_ROWS = 500

/** Turns some rows into whole lines of text. */
export type RowFormat<Row> = (rows: Row[], isFirst: boolean) => string

/** JSON leaves these characters as they are, though they can control a terminal or end a line for some readers. */
const UNSAFE = /[\u007f-\u009f\u2028\u2029\p{Bidi_Control}]/gu
const escaped = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`

export const asNdjson: RowFormat<object> = (rows) =>
  rows
    .map((row) => `${JSON.stringify(row)}\n`)
    .join('')
    .replace(UNSAFE, escaped)

/**
 * Text that a spreadsheet could take for a formula gets an apostrophe before it. So does text that begins with
 * one, so that removing one leading apostrophe always gives the text back.
 */
export const asCsv =
  (columns: readonly string[]): RowFormat<object> =>
  (rows, isFirst) =>
    stringify(rows, {
      columns,
      header: isFirst,
      cast: { string: (text) => text.replace(/^['\s]/, "'$&") },
      escape_formulas: true,
      // A spreadsheet in some locales splits cells at a semicolon or a tab.
      quoted_match: /[;\t\r]/,
    })

async function writeChunks<Row>(
  rows: AsyncIterable<Row>,
  format: RowFormat<Row>,
  write: (text: string) => Promise<unknown>,
): Promise<void> {
  const chunk: Row[] = []
  let isFirst = true
  for await (const row of rows) {
    if (chunk.push(row) < CHUNK_ROWS) continue
    await write(format(chunk.splice(0), isFirst))
    isFirst = false
  }
  await write(format(chunk, isFirst))
}

/**
 * Writes any number of rows to standard output, or to a new file that gets its name only once it is complete. It
 * takes rows no faster than they can be written.
 */
export async function writeRows<Row>(
  rows: AsyncIterable<Row>,
  format: RowFormat<Row>,
  file: string | undefined,
): Promise<void> {
  if (file === undefined)
    return writeChunks(
      rows,
      format,
      async (text) => process.stdout.write(text) || once(process.stdout, 'drain'),
    )
  if (existsSync(file))
    throw new PulseError('exists', `${file} already exists; choose another name, or move it away`)
  await fillFile(file, (draft) => writeChunks(rows, format, (text) => draft.appendFile(text)), PRIVATE)
}
