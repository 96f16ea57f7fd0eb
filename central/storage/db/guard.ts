import { randomUUID } from 'node:crypto'
import { CompiledQuery } from 'kysely'
import type { Problem } from '../../../daemon/role.ts'
import { messageOf, PulseError } from '../../../protocols/errors.ts'
import type { CommitMark } from '../../../protocols/exchanges/check-in.ts'
import { type Clock, instant, SECOND } from '../../../protocols/time.ts'
import { explainDamage, isDamage } from './damage.ts'
import type { Database, Transaction, TransactionOptions } from './database.ts'
import { commits } from './schema.ts'
import type { Table } from './table.ts'
import { Watermark } from './watermark.ts'

/**
 * The row of this name holds a time in place of a count. A recovery has given up all marks up to that time.
 */
const RECOVERED = 'recovered'
const PROBE_INTERVAL = 4 * SECOND
const PROBE_TIMEOUT = 15 * SECOND

const noticed = new WeakSet<PulseError>()

/**
 * This query runs with every commit of ingest, so it is written as raw SQL to save building it. A run is a
 * UUID, and needs no escaping.
 */
const countingQuery = (run: string): CompiledQuery =>
  CompiledQuery.raw(
    `insert into commits (run, count) values ('${run}', 1) ` +
      'on conflict (run) do update set count = commits.count + 1 returning count',
  )

/**
 * Returns the marks that the database lacks, and the time of the last recovery, up to which marks are
 * ignored.
 */
export async function compareMarks(
  tx: Transaction,
  marks: CommitMark[],
): Promise<{ lacking: CommitMark[]; recoveredAt: number }> {
  const rows = await tx.find(commits, ['run'], [[RECOVERED], ...marks.map(({ run }) => [run])])
  const counts = new Map(rows.map(({ run, count }) => [run, count]))
  const recoveredAt = counts.get(RECOVERED) ?? -Infinity
  const lacking = marks.filter(({ run, count, at }) => at > recoveredAt && count > (counts.get(run) ?? 0))
  return { lacking, recoveredAt }
}

export const RECOVERY_ADVICE =
  'Stop the node and put the newest one back. If that is gone, run `pulse-node recover --own-restore` on central, ' +
  'which keeps revocations and erasures, and gives up the rest of what is missing'

export function behindProblem(what: string, lost: CommitMark[]): Problem | undefined {
  if (lost.length === 0) return undefined
  const time = instant(Math.max(...lost.map(({ at }) => at)))
  const message = `${what} is an older copy: it lacks what was committed at ${time}. ${RECOVERY_ADVICE}`
  return { code: 'database_behind', message }
}

/** Lets the owner of a database hold transactions back. */
export interface TransactionGate {
  /** Every transaction waits for this. */
  opened(): Promise<void>
  /** While this returns a problem, no counted transaction is committed. */
  refusal(): Problem | undefined
}

interface GuardInit {
  database: Database
  what: string
  /** Tells this node's probes from those of the others that share the database. */
  node: string
  /** Whether losing a write to the table would break a promise. */
  counts(table: Table): boolean
  clock: Clock
}

/**
 * Notices when a database is damaged, takes no writes, or has been replaced by an older copy. To notice the
 * last, it counts commits in the database itself. Each process has its own row there, so replicas never wait
 * for each other, and a copy that has diverged can be told from the original however many commits it has
 * made.
 */
export class DatabaseGuard {
  /** The guarded database, which all other code must use. */
  readonly database: Database
  readonly watermark = new Watermark((marks) => this.findLacking(marks))
  gate: TransactionGate | undefined
  #run = randomUUID()
  /** The newest commit of `#run`. */
  #ownMark: CommitMark | undefined
  #recoveredAt = -Infinity
  #damage: PulseError | undefined
  #outage: string | undefined
  #probingSince: number | undefined
  #probedAt = performance.now()

  constructor(private readonly init: GuardInit) {
    this.database = {
      ...init.database,
      transaction: (work, options) => this.#transaction(work, options),
      lookUp: async (work) => {
        await this.gate?.opened()
        return this.#detectingDamage(() => init.database.lookUp(work))
      },
    }
  }

  /** Says why the database must not be used, if so. Damage is reported until the node is restarted. */
  get blocker(): Problem | undefined {
    const damage = this.#damage && { code: this.#damage.code, message: this.#damage.message }
    return damage ?? behindProblem(this.init.what, this.watermark.lost)
  }

  get outage(): Problem | undefined {
    const hangs = performance.now() - (this.#probingSince ?? Infinity) > PROBE_TIMEOUT
    const cause = this.#outage ?? (hangs ? `no answer in ${PROBE_TIMEOUT / SECOND} s` : undefined)
    if (cause === undefined || this.#damage) return undefined
    return { code: 'database_unreachable', message: `cannot write to ${this.init.what}: ${cause}` }
  }

  /**
   * Checks the files and the marks, and from time to time that a write commits. `blocker` and `outage` report
   * the result.
   */
  async check(): Promise<void> {
    const { database, node } = this.init
    this.#probingSince ??= performance.now()
    try {
      await this.#detectingDamage(async () => database.checkFiles?.())
      await this.watermark.verify()
      if (this.#outage !== undefined || performance.now() - this.#probedAt > PROBE_INTERVAL) {
        const probe = { run: `probe/${node}`, count: 1 }
        await this.#detectingDamage(() => database.transaction((tx) => tx.insert(commits, [probe], 'add')))
        this.#probedAt = performance.now()
      }
      this.#outage = undefined
    } catch (error) {
      this.#outage = messageOf(error) || String(error)
    }
    this.#probingSince = undefined
  }

  async findLacking(marks: CommitMark[]): Promise<CommitMark[]> {
    const own = this.#ownMark
    const { lacking, recoveredAt } = await this.#detectingDamage(() =>
      this.init.database.transaction((tx) => compareMarks(tx, own ? [own, ...marks] : marks)),
    )
    this.#recoveredAt = recoveredAt
    if (own && lacking.includes(own)) this.#lose(own)
    else if (own && own.at <= recoveredAt) this.#beginRun()
    return lacking
  }

  /**
   * Accepts the database as it is now, and ignores from here on all marks of the commits that it has lost.
   */
  async acceptLoss(lostAt: number | null = null): Promise<void> {
    const { watermark } = this
    await watermark.verify()
    const times = [...watermark.lost, watermark.newest].map((mark) => mark?.at ?? -Infinity)
    const count = Math.max(this.init.clock(), this.#recoveredAt, lostAt ?? -Infinity, ...times)
    await this.init.database.transaction((tx) => tx.insert(commits, [{ run: RECOVERED, count }], 'replace'))
    await watermark.verify()
    // This commit makes a new mark, by which a copy from before the recovery is recognised.
    await this.#transaction(async () => {}, { isCounted: true })
  }

  #beginRun(): void {
    this.#run = randomUUID()
    this.#ownMark = undefined
  }

  #lose(mark: CommitMark): void {
    this.watermark.lose(mark)
    this.#beginRun()
  }

  async #detectingDamage<T>(work: () => Promise<T>): Promise<T> {
    if (this.#damage) throw this.#damage
    return work().catch((cause: unknown) => {
      const error = explainDamage(this.init.what, cause)
      // Central's transactions call identity mapping, so an error that another guard has already noticed is
      // not damage of this database.
      if (isDamage(error) && !noticed.has(error)) {
        noticed.add(error)
        this.#damage = error
      }
      throw error
    })
  }

  async #transaction<T>(work: (tx: Transaction) => Promise<T>, options: TransactionOptions = {}): Promise<T> {
    let { isCounted = false } = options
    const { database, counts } = this.init
    await this.gate?.opened()
    let mark: CommitMark | undefined
    const result = await this.#detectingDamage(() =>
      database.transaction(async (tx) => {
        const [run, before] = [this.#run, this.#ownMark]
        // Only inserts are watched. A deletion that keeps a promise, such as an erasure, also inserts a
        // record of itself.
        const insert: Transaction['insert'] = (table, rows, onConflict) => {
          isCounted ||= rows.length > 0 && counts(table)
          return tx.insert(table, rows, onConflict)
        }
        const output = await work({ ...tx, insert })
        if (isCounted) mark = await this.#count(tx, run, before)
        options.onCommitting?.()
        return output
      }, options),
    )
    if (mark?.run === this.#run && mark.count > (this.#ownMark?.count ?? 0)) this.#ownMark = mark
    if (mark) this.watermark.advance(mark)
    return result
  }

  /**
   * Counts a commit. This comes last in its transaction, so whoever holds the counter's row waits for no
   * other lock.
   */
  async #count(tx: Transaction, run: string, before: CommitMark | undefined): Promise<CommitMark> {
    const refusal = this.gate?.refusal()
    if (refusal) throw new PulseError(refusal.code, refusal.message, 'unknown')
    const { rows } = await tx.on(commits).executeQuery<{ count: number }>(countingQuery(run))
    const count = rows[0]?.count as number
    if (before && count <= before.count) {
      this.#lose(before)
      const { code, message } = this.blocker as Problem
      throw new PulseError(code, message, 'unknown')
    }
    return { run, count, at: Math.max(this.init.clock(), this.#recoveredAt + 1) }
  }
}
