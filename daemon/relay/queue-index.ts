import { appendFileSync, existsSync } from 'node:fs'
import { type FileHandle, open, readFile, rename, rm, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { crc32 } from 'node:zlib'
import type { LevelOperation } from '../../dht/storage/level.ts'

/** The file is rewritten when it has this many lines more than twice the number of queued batches. */
const SLACK = 10_000
/** The checksum that marks a batch whose loss has been reported. */
const LOST = -1

const KEY = /^\w+\/\w+\/\d+$/

const lineOf = (key: string, sum: number | ''): string => `${key} ${sum};\n`

/**
 * Lists the queued batches with their checksums in a file outside the store, so that the batches lost from a
 * damaged store can be identified. A batch is listed after it is stored and unlisted before it is deleted, so
 * a crash never looks like a loss.
 */
export class QueueIndex {
  /** The number of lines in the file. It is undefined while the file is out of date. */
  #lines: number | undefined
  /** The file, kept open for appending. */
  #handle: FileHandle | undefined

  private constructor(
    private readonly file: string,
    private readonly sums: Map<string, number>,
  ) {}

  static async read(dir: string): Promise<QueueIndex> {
    const file = join(dir, 'queue.index')
    const sums = new Map<string, number>()
    const text = existsSync(file) ? await readFile(file, 'utf8') : ''
    for (const [, key = '', sum] of text.matchAll(/^([\w/]+) (-?\d*);$/gm)) {
      if (sum) sums.set(key, Number(sum))
      else sums.delete(key)
    }
    return new QueueIndex(file, sums)
  }

  /**
   * Whether the bytes match the listed checksum. An unlisted batch passes: either a crash came between the
   * two writes, or an older release stored it.
   */
  isIntact(key: string, bytes: Uint8Array): boolean {
    return (this.sums.get(key) ?? LOST) === LOST || this.matches(key, bytes)
  }

  matches(key: string, bytes: Uint8Array): boolean {
    return this.sums.get(key) === crc32(bytes)
  }

  isLost(key: string): boolean {
    return this.sums.get(key) === LOST
  }

  /**
   * Updates the index from the checksums of the intact batches in the store, and returns the keys that are
   * newly missing. Earlier losses are remembered for as long as `matters` returns true.
   */
  reconcile(held: Map<string, number>, unreadable: string[], matters: (key: string) => boolean): string[] {
    const lost: string[] = []
    for (const key of unreadable) if (KEY.test(key) && !this.sums.has(key)) this.sums.set(key, 0)
    for (const [key, sum] of this.sums) {
      if (held.has(key)) continue
      if (sum !== LOST) lost.push(key)
      if (sum !== LOST || matters(key)) this.sums.set(key, LOST)
      else this.sums.delete(key)
    }
    for (const [key, sum] of held) this.sums.set(key, sum)
    return lost
  }

  /** Marks a batch that has been unlisted as lost, unless its sender has sent it again. */
  async lose(key: string): Promise<void> {
    if (this.sums.has(key)) return
    this.sums.set(key, LOST)
    await this.#append([lineOf(key, LOST)])
  }

  /** Runs a write to the store, and updates the index before and after it. Calls must not overlap. */
  async wrapWrite(changes: LevelOperation[], write: () => Promise<void>): Promise<void> {
    const unlisted = changes.filter(({ key }) => this.sums.delete(key))
    await this.#append(unlisted.map(({ key }) => lineOf(key, '')))
    await write()
    const last = new Map(changes.map((change) => [change.key, change]))
    const sums = [...last.values()].flatMap((each) =>
      each.type === 'put' ? [[each.key, crc32(each.value)] as const] : [],
    )
    for (const [key, sum] of sums) this.sums.set(key, sum)
    // These lines need no flush, because only a batch that is unlisted too late could be mistaken for a loss.
    await this.#append(
      sums.map(([key, sum]) => lineOf(key, sum)),
      false,
    )
  }

  async save(): Promise<void> {
    const text = Array.from(this.sums, ([key, sum]) => lineOf(key, sum)).join('')
    await this.#orDiscard(async () => {
      await this.close()
      await writeFile(`${this.file}.new`, text, { mode: 0o600, flush: true })
      await rename(`${this.file}.new`, this.file)
      this.#lines = this.sums.size
    })
  }

  async close(): Promise<void> {
    const handle = this.#handle
    this.#handle = undefined
    await handle?.close()
  }

  async #append(lines: string[], flush = true): Promise<void> {
    if (lines.length === 0) return
    if (this.#lines === undefined || this.#lines > 2 * this.sums.size + SLACK) return this.save()
    this.#lines += lines.length
    await this.#orDiscard(async () => {
      this.#handle ??= await open(this.file, 'a', 0o600)
      // This only fills the page cache, which is quicker than a trip to the thread pool.
      appendFileSync(this.#handle.fd, lines.join(''))
      if (flush) await this.#handle.datasync()
    })
  }

  /**
   * Deletes the index if a write to it fails. A missing index is better than a wrong one, and deleting works
   * on a full disk.
   */
  async #orDiscard(write: () => Promise<void>): Promise<void> {
    await write().catch(() => {
      this.#lines = undefined
      return rm(this.file, { force: true })
    })
  }
}
