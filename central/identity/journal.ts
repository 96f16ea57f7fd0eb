import { randomUUID } from 'node:crypto'
import { appendFile, mkdir, open, readdir, readFile, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import * as z from 'zod'
import { formatVersion, parse, parseJson } from '../../protocols/parse.ts'

const LABEL = 'journal.json'
const Label = z.object({ version: formatVersion(1), id: z.string() })

/** It names a person by pseudonym and keyed hash only, so it needs no encryption and outlives an erasure. */
const Entry = z.strictObject({
  kind: z.literal('revocation'),
  lookup: z.string(),
  subject_id: z.string(),
  purpose: z.string(),
  change_id: z.string(),
  revoked_at: z.int(),
  source: z.string(),
})
export type JournalEntry = z.infer<typeof Entry>

/** What people asked to be forgotten or stopped, kept outside every backup so that a restore cannot undo it. */
export class Journal {
  private constructor(
    private readonly dir: string,
    private readonly file: string,
    /** A backup remembers it, so that recovery is not fooled by a new and empty journal. */
    readonly id: string,
  ) {}

  /** Each replica appends to a file of its own. */
  static async open(dir: string, replica: string): Promise<Journal> {
    await mkdir(dir, { recursive: true, mode: 0o700 })
    const label = join(dir, LABEL)
    await writeFile(label, JSON.stringify({ version: 1, id: randomUUID() }), {
      flag: 'wx',
      flush: true,
    }).catch((error: NodeJS.ErrnoException) => {
      if (error.code !== 'EEXIST') throw error
    })
    const { id } = parseJson(Label, await readFile(label), label)
    return new Journal(dir, join(dir, `${replica}.ndjson`), id)
  }

  /** Call it before the commit. The leading newline ends any line that a crash cut short. */
  async append(entries: JournalEntry[]): Promise<void> {
    const lines = entries.map((entry) => `\n${JSON.stringify(entry)}`)
    if (lines.length > 0) await appendFile(this.file, lines.join(''), { flush: true, mode: 0o600 })
  }

  /** A line that was cut short is passed over: its transaction never committed, and its sender tried again. */
  async *entries(): AsyncGenerator<JournalEntry> {
    for (const name of (await readdir(this.dir)).filter((each) => each.endsWith('.ndjson'))) {
      for await (const line of (await open(join(this.dir, name))).readLines()) {
        let value: unknown
        try {
          value = JSON.parse(line)
        } catch {
          continue
        }
        yield parse(Entry, value, `the journal ${name}`)
      }
    }
  }
}
