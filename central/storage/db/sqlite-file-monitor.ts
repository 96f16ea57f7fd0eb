import { type ChildProcess, execFile } from 'node:child_process'
import { statSync } from 'node:fs'
import { packageFile } from '../../../daemon/package.ts'
import { MIB } from '../../../protocols/bytes.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { DAMAGED, damageError } from './damage.ts'
import { checkEveryPage } from './sqlite-check.ts'

/** A file up to this size is checked in a few tenths of a second, for which a start or ingest can wait. */
export const MAX_BYTES_CHECKED_AT_ONCE = 32 * MIB
/** Even if another program keeps writing to the files, checks take at most a twentieth of the time. */
const REST_FACTOR = 19

/**
 * SQLite goes on writing to a file that was deleted, and reads pages from its cache that the disk has lost. This
 * notices when anything else has changed a database's files.
 */
export class SqliteFileMonitor {
  readonly #paths: string[]
  #seen: { inode?: number; changedAt?: number }[]
  #isSuspect = true
  #restUntil = 0
  #checker: ChildProcess | undefined
  #damage: PulseError | undefined
  /** Why the last deferred check reached no verdict. */
  #failure: Error | undefined

  /** With `mayDefer`, a large file is checked by another process while it is in use. */
  constructor(
    private readonly file: string,
    private readonly mayDefer: boolean,
  ) {
    this.#paths = [file, `${file}-wal`]
    this.#seen = this.#stat()
  }

  /** Whether another process is reading the file for a check. */
  get isChecking(): boolean {
    return this.#checker !== undefined
  }

  /** Throws if a file is no longer the one that is open. */
  compare(): void {
    for (const [index, { inode, changedAt }] of this.#stat().entries()) {
      const seen = this.#seen[index]
      if (seen?.inode !== undefined && seen.inode !== inode)
        throw damageError(this.file, `${this.#paths[index]} was deleted or replaced while it was in use`)
      this.#isSuspect ||= changedAt !== seen?.changedAt
    }
  }

  /** Call this before a transaction ends. Until then it may have written to the log, but not to the file itself. */
  compareFileOnly(): void {
    this.#isSuspect ||= statSync(this.file, { throwIfNoEntry: false })?.mtimeMs !== this.#seen[0]?.changedAt
  }

  /** Records the state of the files. Call it after this connection has written. */
  remember(): void {
    this.#seen = this.#stat().map((now, index) => ({ ...now, inode: this.#seen[index]?.inode ?? now.inode }))
  }

  /**
   * Reads every page from the disk, the first time and after each change from outside. What a deferred check
   * finds is thrown by a later call, and so is its failure until it is tried again.
   */
  check(): void {
    if (this.#damage) throw this.#damage
    const startedAt = performance.now()
    if (this.#failure && startedAt < this.#restUntil) throw this.#failure
    if (!this.#isSuspect || this.#checker || startedAt < this.#restUntil) return
    this.#failure = undefined
    const rest = (): void => {
      this.#restUntil = performance.now() + (performance.now() - startedAt) * REST_FACTOR
    }
    if (this.mayDefer && statSync(this.file).size > MAX_BYTES_CHECKED_AT_ONCE) {
      const words = [packageFile('dist/cli/sqlite-checker.js'), this.file]
      this.#checker = execFile(process.execPath, words, (error, damage, cause) => {
        this.#checker = undefined
        if (error) {
          this.#isSuspect = true
          this.#failure = new Error(
            `the check of ${this.file} failed: ${cause.trim() || (error.signal ?? error.code)}`,
          )
        } else if (damage) this.#damage = new PulseError(DAMAGED, damage, 'unknown')
        rest()
      })
    } else {
      checkEveryPage(this.file)
      rest()
    }
    this.#isSuspect = false
  }

  close(): void {
    this.#checker?.kill()
  }

  #stat(): { inode?: number; changedAt?: number }[] {
    return this.#paths.map((path) => {
      const stats = statSync(path, { throwIfNoEntry: false })
      return { inode: stats?.ino, changedAt: stats?.mtimeMs }
    })
  }
}
