import { randomUUID } from 'node:crypto'
import { appendFile, mkdir, open, readdir, readFile, rename, rm, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import * as z from 'zod'
import { CommitMarks } from '../../../protocols/exchanges/check-in.ts'
import { formatVersion, parse, parseJson, type Schema } from '../../../protocols/parse.ts'
import { Root } from '../../../protocols/records/root.ts'
import { type Signed, signed, toSigned } from '../../../protocols/records/signed.ts'
import { JournalFact } from './facts.ts'
import { blankLinesWith, linesWith } from './journal-lines.ts'
import { Tombstone } from './tombstones.ts'

/** A page is small enough for identity mapping to handle within one call's timeout. */
const PAGE = 500
const LABEL = 'journal.json'
const Label = z.object({ version: formatVersion(1), id: z.string() })
/** `serial` goes up each time that a replica writes its marks. */
const KeptMarks = CommitMarks.extend({ serial: z.int() })

/**
 * A revocation. It names the person only by pseudonym and keyed hash, so it needs no encryption and may
 * outlive an erasure.
 */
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

const Side = z.strictObject({ lookup: z.string(), subject_id: z.string() })

const MergeEntry = z.strictObject({
  kind: z.literal('merge'),
  from: Side,
  into: Side,
  is_guest: z.boolean(),
  merged_at: z.int(),
  recorded_at: z.int(),
  /** The purpose and the id of each revocation that `into` had made before. */
  after: z.array(z.string()),
})
export type MergeEntry = z.infer<typeof MergeEntry>

/** A revocation that arrived under a merged id, and that the person inherited without any deletion. */
const RefusalEntry = Entry.omit({ lookup: true }).extend({ kind: z.literal('refusal') })
export type RefusalEntry = z.infer<typeof RefusalEntry>

/** The hash of a device key that must never be accepted again. */
const DeviceKeyEnding = z.strictObject({
  key_id: z.string(),
  ended_as: z.enum(['device_revoked', 'signed_out', 'key_replaced']),
  ended_at: z.int(),
})
export type DeviceKeyEnding = z.infer<typeof DeviceKeyEnding>

/**
 * Reads each replica's marks. A damaged file counts as missing, so its replica takes the journal for an older
 * copy.
 */
export async function marksIn(dir: string): Promise<Map<string, z.infer<typeof KeptMarks>>> {
  const kept = new Map<string, z.infer<typeof KeptMarks>>()
  for (const name of await readdir(dir)) {
    const replica = /^marks-(.+)\.json$/.exec(name)?.[1]
    if (!replica) continue
    const bytes = await readFile(join(dir, name))
    try {
      kept.set(replica, parseJson(KeptMarks, bytes, name))
    } catch {}
  }
  return kept
}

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
 * Records, outside every backup, what a restore must not undo: revocations, erasures, merges, opt-outs, ended device
 * keys, and the roots that central has signed. Append to it before the commit.
 *
 * Without `journal_dir` the journal is local: it is in the node's folder, and helps only if the databases
 * alone are replaced by older copies. `identity.key` is in that folder too, so a local journal keeps nothing
 * that ties an erased person to a pseudonym.
 */
export class Journal {
  /** The last write to each kind of file. */
  readonly #writing = new Map<string, Promise<unknown>>()
  /** The lines that could not be read since the start. A crash leaves at most one, and damage any number. */
  readonly unreadable = new Set<string>()
  #serial = 0
  #isDiscarded = false

  private constructor(
    private readonly dir: string,
    private readonly replica: string,
    /** The database stores this id, so that a recovery is not fooled by a new and empty journal. */
    readonly id: string | undefined,
    /** A local journal has this in place of `id`, since no backup may rely on it. */
    public localId: string | undefined,
  ) {}

  /** Opens the journal. Each replica appends to its own files. */
  static async open(dir: string, replica: string, { isLocal = false } = {}): Promise<Journal> {
    await mkdir(dir, { recursive: true, mode: 0o700 })
    const label = join(dir, LABEL)
    await writeFile(label, JSON.stringify({ version: 1, id: randomUUID() }), {
      flag: 'wx',
      flush: true,
    }).catch((error: NodeJS.ErrnoException) => {
      if (error.code !== 'EEXIST') throw error
    })
    const { id } = parseJson(Label, await readFile(label), label)
    return isLocal ? new Journal(dir, replica, undefined, id) : new Journal(dir, replica, id, undefined)
  }

  append(entries: JournalEntry[]): Promise<void> {
    return this.#write('revocations', entries)
  }

  /**
   * Call this before the root is published, so that a restored central knows every epoch that it has signed.
   */
  appendRoot(root: Signed<Root>): Promise<void> {
    return this.#write('roots', [toSigned(root)])
  }

  appendErasures(entries: ErasureEntry[]): Promise<void> {
    return this.#write(
      'erasures',
      this.id ? entries : entries.map((entry) => ({ ...entry, subject_id: null })),
    )
  }

  /** Takes the revocations, merges and facts of erased people out of a local journal. */
  async forget(erased: ErasureEntry[]): Promise<void> {
    if (!this.localId || erased.length === 0) return
    const pseudonyms = erased.flatMap(({ subject_id }) => (subject_id ? JSON.stringify(subject_id) : []))
    for (const kind of pseudonyms.length > 0 ? ['revocations', 'merges'] : [])
      for (const name of await this.#namesOf(kind)) await blankLinesWith(join(this.dir, name), pseudonyms)

    const times = new Map(erased.map(({ tombstone }) => [tombstone.lookup, tombstone.erased_at]))
    const isErased = (fact: JournalFact): boolean =>
      'lookup' in fact && 'at' in fact && fact.at <= (times.get(fact.lookup) ?? -Infinity)
    const mentions = (await this.#namesOf('identity')).map((name) =>
      linesWith(join(this.dir, name), [...times.keys()]),
    )
    if ((await Promise.all(mentions)).flat().length > 0) await this.#rewriteFacts((fact) => !isErased(fact))
  }

  /** Deletes a local journal, and drops whatever is appended from now on. */
  async discard(): Promise<void> {
    this.#isDiscarded = true
    this.localId = undefined
    await Promise.all(this.#writing.values())
    await rm(this.dir, { recursive: true, force: true })
  }

  /** Keeps the marks of this replica's newest commits, and returns their serial number. */
  async keepMarks(marks: CommitMarks): Promise<number> {
    const serial = this.#serial + 1
    await this.#replace(join(this.dir, `marks-${this.replica}.json`), JSON.stringify({ ...marks, serial }))
    this.#serial = serial
    return serial
  }

  /** Returns every replica's marks, and the serial number of this replica's. */
  async readMarks(): Promise<{ all: CommitMarks[]; ofOthers: CommitMarks[]; serial: number }> {
    const kept = await marksIn(this.dir)
    this.#serial = Math.max(this.#serial, kept.get(this.replica)?.serial ?? 0)
    const ofOthers = [...kept].flatMap(([replica, marks]) => (replica === this.replica ? [] : marks))
    return { all: [...kept.values()], ofOthers, serial: this.#serial }
  }

  appendDeviceEndings(endings: DeviceKeyEnding[]): Promise<void> {
    return this.#write('devices', endings)
  }

  appendMerges(entries: (MergeEntry | RefusalEntry)[]): Promise<void> {
    return this.#write('merges', entries)
  }

  merges(): AsyncGenerator<MergeEntry | RefusalEntry> {
    return this.#read('merges', z.discriminatedUnion('kind', [MergeEntry, RefusalEntry]))
  }

  appendFacts(facts: JournalFact[]): Promise<void> {
    return this.#write('identity', facts)
  }

  facts(): AsyncGenerator<JournalFact> {
    return this.#read('identity', JournalFact)
  }

  deviceEndings(): AsyncGenerator<DeviceKeyEnding> {
    return this.#read('devices', DeviceKeyEnding)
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

  /**
   * Appends lines. The leading newline ends any line that a crash cut short. A long text takes several
   * writes, so appends run one at a time.
   */
  async #write(kind: string, values: object[]): Promise<void> {
    const text = values.map((value) => `\n${JSON.stringify(value)}`).join('')
    if (!text || this.#isDiscarded) return
    await this.#enqueue(kind, () => appendFile(this.#fileOf(kind), text, { flush: true, mode: 0o600 }))
  }

  #fileOf(kind: string): string {
    return join(this.dir, `${kind}-${this.replica}.ndjson`)
  }

  #enqueue(kind: string, work: () => Promise<void>): Promise<void> {
    const done = Promise.resolve(this.#writing.get(kind)).then(work)
    this.#writing.set(
      kind,
      done.catch(() => {}),
    )
    return done
  }

  async #replace(file: string, content: string): Promise<void> {
    await writeFile(`${file}.new`, content, { flush: true, mode: 0o600 })
    await rename(`${file}.new`, file)
    // A power cut could otherwise undo the renaming, and the journal would pass for an older copy. Windows and some
    // network file systems cannot flush a folder.
    await open(this.dir)
      .then((folder) => folder.sync().finally(() => folder.close()))
      .catch(() => {})
  }

  /** The facts are sorted, because their original order would reveal who referred whom. */
  #rewriteFacts(keeps: (fact: JournalFact) => boolean): Promise<void> {
    return this.#enqueue('identity', async () => {
      const lines: string[] = []
      for await (const fact of this.facts()) if (keeps(fact)) lines.push(`\n${JSON.stringify(fact)}`)
      await this.#replace(this.#fileOf('identity'), lines.sort().join(''))
    })
  }

  async #namesOf(kind: string): Promise<string[]> {
    const names = this.#isDiscarded ? [] : await readdir(this.dir)
    return names.filter((name) => name.startsWith(`${kind}-`) && !name.endsWith('.new'))
  }

  /**
   * Reads the lines of one kind. A line that was cut short is skipped, because its transaction never
   * committed and was retried.
   */
  async *#read<S extends Schema>(kind: string, schema: S): AsyncGenerator<z.output<S>> {
    for (const name of await this.#namesOf(kind)) {
      let number = 0
      for await (const line of (await open(join(this.dir, name))).readLines()) {
        number++
        if (!line) continue
        let value: unknown
        try {
          value = JSON.parse(line)
        } catch {
          this.unreadable.add(`${name}:${number}`)
          continue
        }
        yield parse(schema, value, `the journal ${name}`)
      }
    }
  }
}
