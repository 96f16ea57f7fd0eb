import { randomUUID } from 'node:crypto'
import { appendFile, mkdir, open, readdir, readFile, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import * as z from 'zod'
import { formatVersion, parse, parseJson } from '../../protocols/parse.ts'
import { Root } from '../../protocols/records/root.ts'
import { bare, type Signed, signed } from '../../protocols/records/signed.ts'
import { Fact } from './facts.ts'
import { Tombstone } from './tombstones.ts'

/** Small enough for identity mapping to take in one call's time. */
const PAGE = 500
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

/** The pseudonym is null if there was nobody to erase, and only the tombstone is to be kept. */
const ErasureEntry = z.strictObject({
  erasure_id: z.string(),
  subject_id: z.string().nullable(),
  tombstone: Tombstone,
})
export type ErasureEntry = z.infer<typeof ErasureEntry>

/** A device's key, by its hash, that must never be taken again. */
const DeviceEnding = z.strictObject({
  key_id: z.string(),
  ended_as: z.enum(['device_revoked', 'signed_out', 'key_replaced']),
  ended_at: z.int(),
})
export type DeviceEnding = z.infer<typeof DeviceEnding>

/** Hands a journal's entries to `take`, a page at a time. */
export async function inPages<T>(
  entries: AsyncIterable<T>,
  take: (page: T[]) => Promise<unknown>,
): Promise<void> {
  const page: T[] = []
  for await (const entry of entries) if (page.push(entry) === PAGE) await take(page.splice(0))
  await take(page)
}

/**
 * What a restore must not undo, kept outside every backup: every kind of "no", and the roots that central signed.
 * Append to it before the commit.
 */
export class Journal {
  #writing: Promise<unknown> = Promise.resolve()

  private constructor(
    private readonly dir: string,
    private readonly replica: string,
    /** The database remembers it, so that recovery is not fooled by a new and empty journal. */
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
    return new Journal(dir, replica, id)
  }

  append(entries: JournalEntry[]): Promise<void> {
    return this.#write('revocations', entries)
  }

  /** Call it before the root leaves, so that a restored central knows every epoch that it has signed. */
  appendRoot(root: Signed<Root>): Promise<void> {
    return this.#write('roots', [bare(root)])
  }

  appendErasures(entries: ErasureEntry[]): Promise<void> {
    return this.#write('erasures', entries)
  }

  appendDeviceEndings(endings: DeviceEnding[]): Promise<void> {
    return this.#write('devices', endings)
  }

  appendFacts(facts: Fact[]): Promise<void> {
    return this.#write('identity', facts)
  }

  facts(): AsyncGenerator<Fact> {
    return this.#read('identity', Fact)
  }

  deviceEndings(): AsyncGenerator<DeviceEnding> {
    return this.#read('devices', DeviceEnding)
  }

  erasures(): AsyncGenerator<ErasureEntry> {
    return this.#read('erasures', ErasureEntry)
  }

  entries(): AsyncGenerator<JournalEntry> {
    return this.#read('revocations', Entry)
  }

  roots(): AsyncGenerator<Signed<Root>> {
    return this.#read('roots', signed(Root))
  }

  /** The leading newline ends any line that a crash cut short. A long text takes several writes, so they take turns. */
  async #write(kind: string, values: object[]): Promise<void> {
    const text = values.map((value) => `\n${JSON.stringify(value)}`).join('')
    if (!text) return
    const file = join(this.dir, `${kind}-${this.replica}.ndjson`)
    const written = this.#writing.then(() => appendFile(file, text, { flush: true, mode: 0o600 }))
    this.#writing = written.catch(() => {})
    await written
  }

  /** A line that was cut short is passed over: what it stood for never happened, and was tried again. */
  async *#read<S extends z.ZodType>(kind: string, schema: S): AsyncGenerator<z.output<S>> {
    for (const name of (await readdir(this.dir)).filter((each) => each.startsWith(`${kind}-`))) {
      for await (const line of (await open(join(this.dir, name))).readLines()) {
        let value: unknown
        try {
          value = JSON.parse(line)
        } catch {
          continue
        }
        yield parse(schema, value, `the journal ${name}`)
      }
    }
  }
}
