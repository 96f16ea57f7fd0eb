import { closeSync, fdatasyncSync, fstatSync, openSync, readSync, writeSync } from 'node:fs'
import type Sqlite from 'better-sqlite3'
import { PulseError } from '../../../protocols/errors.ts'
import { MAX_PAGES, staleRanges } from './sqlite-page.ts'

// The write-ahead log's format: https://www.sqlite.org/fileformat2.html#the_write_ahead_log
const [LOG_HEADER, LOG_SALTS_AT, FRAME_HEADER] = [32, 16, 24]
/** SQLite stores nothing in the page at this offset, and on Windows its locks keep others from reading it. */
const LOCK_BYTE = 2 ** 30

const PAGES_PER_READ = 64
/** A step sweeps this many pages, or scrubs that many single ones. Either takes a few milliseconds. */
const [SWEPT_PER_STEP, SCRUBBED_PER_STEP] = [2048, 256]

/**
 * Clears deleted rows out of a SQLite file, at a cost that does not depend on its size.
 *
 * `secure_delete` zeroes a row where it is. But when SQLite rebuilds a page to balance a b-tree, it leaves copies
 * of the rows that moved in the page's unused space, and only VACUUM removes those. So this reads each page that
 * a commit adds to the log, notes those with such stale bytes, and later zeroes the bytes in the file itself.
 *
 * That cannot corrupt the file. It changes only bytes that nothing refers to, so a torn write or a concurrent
 * reader sees the same rows. It does so only under the write lock and to pages that the log lacks, so no
 * checkpoint, by whichever process, can be writing the same page.
 *
 * Nothing is stored. When it cannot know what was written, which is after opening and after a write by another
 * connection, it sweeps the whole file once.
 */
export class SqliteScrubber {
  readonly #descriptor: number
  readonly #pageSize: number
  readonly #buffer: Buffer
  /** Changes whenever another connection has written, or has restarted the log. */
  readonly #dataVersion: Sqlite.Statement
  readonly #logStatus: Sqlite.Statement
  #version: unknown
  /** What has been read of the log since it last restarted, and whether each page's newest frame is stale. */
  #log = { salts: '', frames: 0, pages: new Map<number, boolean>() }
  /** The pages with stale bytes that the log no longer holds. */
  readonly #stale = new Set<number>()
  /** The next page to sweep, while a sweep is owed. */
  #sweepFrom: number | undefined

  /** `sqlite` is the writing connection, in WAL mode and with `secure_delete` on. */
  constructor(
    private readonly sqlite: Sqlite.Database,
    private readonly file: string,
  ) {
    this.#pageSize = sqlite.pragma('page_size', { simple: true }) as number
    this.#buffer = Buffer.alloc(PAGES_PER_READ * (FRAME_HEADER + this.#pageSize))
    this.#dataVersion = sqlite.prepare('pragma data_version').pluck()
    this.#logStatus = sqlite.prepare('pragma wal_checkpoint(NOOP)')
    this.#descriptor = openSync(file, 'r+')
    this.committed()
  }

  get hasWork(): boolean {
    return this.#sweepFrom !== undefined || this.#stale.size > 0
  }

  /** Call this after every commit and before the next write, which may overwrite the log. */
  committed(): void {
    try {
      this.#readLog()
    } catch {
      // The commit stands. The next step meets the same error and reports it, or else begins a sweep.
      this.#version = undefined
    }
  }

  /** Does a few milliseconds of the work, between transactions. Returns whether to go on. */
  step(): boolean {
    const isUndisturbed = this.#whileLocked(() => {
      if (this.#stale.size > 0) this.#scrub(SCRUBBED_PER_STEP)
      else this.#sweep(SWEPT_PER_STEP)
    })
    return isUndisturbed && this.hasWork
  }

  /**
   * Leaves nothing that was deleted in the file or its log. It does whatever work `step` has left, and throws
   * if another connection is in the way.
   */
  purge(): void {
    const { sqlite } = this
    // An operator's ANALYZE keeps samples of every index's keys.
    if (sqlite.prepare("select 1 from sqlite_schema where name = 'sqlite_stat4'").get())
      sqlite.exec('delete from sqlite_stat4')
    if (!this.#canTellPages()) sqlite.exec('vacuum')
    this.#readLog()
    this.#truncateLog()
    this.#whileLocked(() => {
      if (this.#log.frames > 0) throw busyError()
      this.#scrub(Infinity)
      this.#sweep(Infinity)
    })
    fdatasyncSync(this.#descriptor)
    // The cache still has the stale bytes, and would write them back with the next change to their page.
    sqlite.pragma('shrink_memory')
    if (this.hasWork) throw busyError()
  }

  /** Call this after the connection has closed. Closing any descriptor drops a process's locks on the file. */
  close(): void {
    closeSync(this.#descriptor)
  }

  /** The pointer maps of `auto_vacuum`, which only another program can turn on, may pass for b-tree pages. */
  #canTellPages(): boolean {
    const setting = (name: string): number => this.sqlite.pragma(name, { simple: true }) as number
    return setting('page_count') < MAX_PAGES && setting('auto_vacuum') === 0
  }

  /** It does not wait for a reader, because that may be a backup that waits for this same thread. */
  #truncateLog(): void {
    const busyTimeout = this.sqlite.pragma('busy_timeout', { simple: true })
    this.sqlite.pragma('busy_timeout = 0')
    try {
      if (this.sqlite.pragma('wal_checkpoint(TRUNCATE)', { simple: true }) !== 0) throw busyError()
    } finally {
      this.sqlite.pragma(`busy_timeout = ${busyTimeout}`)
    }
  }

  /** Reads the frames that are new. Returns whether nobody else has written since the last time. */
  #readLog(): boolean {
    const version = this.#dataVersion.get()
    const isAlone = version === this.#version
    if (!isAlone) {
      this.#version = version
      this.#sweepFrom = 2
      this.#restartLog('')
    }
    const { log: frames } = this.#logStatus.get() as { log: number }
    if (frames < 0) throw busyError()
    if (frames === 0) this.#restartLog('')
    else this.#readFrames(frames)
    return isAlone
  }

  #readFrames(frames: number): void {
    const [buffer, frameSize] = [this.#buffer, FRAME_HEADER + this.#pageSize]
    // SQLite takes no lock on the log itself, so this descriptor is safe to close.
    const descriptor = openSync(`${this.file}-wal`, 'r')
    try {
      readSync(descriptor, buffer, 0, LOG_HEADER, 0)
      const salts = buffer.toString('hex', LOG_SALTS_AT, LOG_SALTS_AT + 8)
      if (salts !== this.#log.salts) this.#restartLog(salts)
      const log = this.#log
      while (log.frames < frames) {
        const count = Math.min(PAGES_PER_READ, frames - log.frames)
        const length = count * frameSize
        if (readSync(descriptor, buffer, 0, length, LOG_HEADER + log.frames * frameSize) < length)
          throw busyError()
        for (let at = 0; at < length; at += frameSize) {
          const isStale = staleRanges(buffer, at + FRAME_HEADER, this.#pageSize).length > 0
          log.pages.set(buffer.readUInt32BE(at), isStale)
        }
        log.frames += count
      }
    } finally {
      closeSync(descriptor)
    }
  }

  /** The log restarts only when the file has all of its pages. */
  #restartLog(salts: string): void {
    for (const [page, isStale] of this.#log.pages) if (isStale) this.#stale.add(page)
    this.#log = { salts, frames: 0, pages: new Map() }
  }

  /**
   * Runs `work` under the write lock, if all pages of the log are known by then. Returns whether no other
   * connection has written meanwhile.
   */
  #whileLocked(work: () => void): boolean {
    const isAlone = this.#readLog()
    this.sqlite.exec('begin immediate')
    try {
      if (this.#dataVersion.get() !== this.#version) {
        this.#sweepFrom = 2
        return false
      }
      if (this.#canTellPages()) work()
      else {
        this.#stale.clear()
        this.#sweepFrom = undefined
      }
      return isAlone
    } finally {
      this.sqlite.exec('rollback')
    }
  }

  #scrub(limit: number): void {
    let count = 0
    for (const page of this.#stale) {
      if (count++ === limit) return
      this.#zeroStaleBytes(page, 1)
      this.#stale.delete(page)
    }
  }

  /** The first page is left out, since it holds only the schema. */
  #sweep(limit: number): void {
    if (this.#sweepFrom === undefined) return
    const pages = Math.floor(fstatSync(this.#descriptor).size / this.#pageSize)
    const end = Math.min(pages + 1, this.#sweepFrom + limit)
    const lockPage = LOCK_BYTE / this.#pageSize + 1
    let zeroed = 0
    for (let page = this.#sweepFrom; page < end; ) {
      const count = Math.min(PAGES_PER_READ, (page <= lockPage ? Math.min(end, lockPage) : end) - page)
      zeroed += this.#zeroStaleBytes(page, count)
      page += count || 1
    }
    // Otherwise a later checkpoint would have to flush all that a first sweep has changed.
    if (zeroed > 0) fdatasyncSync(this.#descriptor)
    this.#sweepFrom = end > pages ? undefined : end
  }

  /** Returns how many of the pages it changed. */
  #zeroStaleBytes(first: number, count: number): number {
    const [buffer, size] = [this.#buffer, this.#pageSize]
    const position = (first - 1) * size
    const length = readSync(this.#descriptor, buffer, 0, count * size, position)
    let changed = 0
    for (let base = 0; base + size <= length; base += size) {
      if (this.#log.pages.has(first + base / size)) continue
      const ranges = staleRanges(buffer, base, size)
      for (const [start, end] of ranges) {
        buffer.fill(0, base + start, base + end)
        writeSync(this.#descriptor, buffer, base + start, end - start, position + base + start)
      }
      if (ranges.length > 0) changed++
    }
    return changed
  }
}

function busyError(): PulseError {
  return new PulseError('busy', 'a backup or another program is using the database', 'unknown')
}
