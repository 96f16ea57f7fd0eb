import { sql } from 'kysely'
import * as z from 'zod'
import type { AccessPage } from '../../../protocols/admin/identity.ts'
import { DAY, HOUR, instant } from '../../../protocols/time.ts'
import type { Database, Transaction } from '../../storage/db/database.ts'
import type { NewRow } from '../../storage/db/table.ts'
import type { OperationContext } from './store.ts'
import { accesses } from './tables.ts'

const PAGE = 1000
/** How many rows one call looks through, so that a search for something rare never holds ingest up. */
const SPAN = 50_000

/**
 * One row of the access log. `outcome` is `allowed`, or the reason for a refusal. `count` is the number of
 * people asked about, or of calls refused.
 */
export type Access = NewRow<typeof accesses>

const kindOf = ({ caller, operation, outcome }: Access): string => [caller, operation, outcome].join()

/** Deletes at most one day's rows, so that a clock that jumps ahead does not empty the log. */
async function dropOldest(tx: Transaction, before: number): Promise<void> {
  const oldest = await tx
    .on(accesses)
    .selectFrom('access_audit')
    .select('at')
    .orderBy('at')
    .limit(1)
    .executeTakeFirst()
  if (oldest) await tx.remove(accesses, [['at', '<']], [[Math.min(before, oldest.at + DAY)]])
}

/** Records who asked identity mapping for what, and why. It never records whom they asked about. */
export class AccessLog {
  /** For each kind of refusal that was recently written, the repeats since then. */
  readonly #repeats = new Map<string, Access>()
  #expiredInHour: number | undefined

  constructor(
    private readonly database: Database,
    private readonly keepDays: number,
    private readonly mayDelete: () => boolean = () => true,
  ) {}

  /** Runs `work` and logs the access in one transaction, so no answer is given without its row. */
  recording<T>(access: Access, work: (tx: Transaction) => Promise<T>): Promise<T> {
    return this.database.transaction(async (tx) => {
      await tx.insert(accesses, [access])
      return work(tx)
    })
  }

  /**
   * Logs a refusal. The first of a kind is written at once, and repeats are only counted until `flush`, so
   * that an unknown caller cannot force commits.
   */
  async noteRefusal(access: Access): Promise<void> {
    if (this.#repeats.has(kindOf(access))) this.#count(access)
    // The call is refused even if the row cannot be written yet.
    else await this.#write([access]).catch(() => {})
  }

  async flush(now: number): Promise<void> {
    const repeats = [...this.#repeats.values()].filter(({ count }) => count > 0)
    this.#repeats.clear()
    if (repeats.length > 0) await this.#write(repeats)

    const hour = Math.floor(now / HOUR)
    if (hour === this.#expiredInHour || !this.mayDelete()) return
    await this.database.transaction((tx) => dropOldest(tx, now - this.keepDays * DAY))
    this.#expiredInHour = hour
  }

  #count(access: Access): void {
    const kind = kindOf(access)
    this.#repeats.set(kind, { ...access, count: access.count + (this.#repeats.get(kind)?.count ?? 0) })
  }

  async #write(refusals: Access[]): Promise<void> {
    for (const each of refusals) this.#count({ ...each, count: 0 })
    try {
      await this.database.transaction((tx) => tx.insert(accesses, refusals))
    } catch (error) {
      for (const each of refusals) this.#count(each)
      throw error
    }
  }
}

export const AccessQuery = z.strictObject({
  after: z.int().min(0).default(0),
  since: z.int().default(0),
  caller: z.string().max(64).optional(),
  denied: z.boolean().optional(),
})

/**
 * Returns the position before the first access since a time. The log is in order of time, except where the
 * clocks of replicas differ a little.
 */
async function positionBefore(tx: Transaction, time: number): Promise<number | undefined> {
  const log = tx.on(accesses)
  const earliest = log
    .selectFrom('access_audit')
    .select('position')
    .where('at', '>=', time)
    .orderBy('at')
    .limit(SPAN)
  const { first } = await log
    .selectFrom(earliest.as('earliest'))
    .select(({ fn }) => fn.min<number | null>('position').as('first'))
    .executeTakeFirstOrThrow()
  return first === null ? undefined : first - 1
}

/** Returns a page of the log. It may be short, or even empty, and still have a `next`. */
export async function readAccesses(
  { tx }: OperationContext,
  { after, since, caller, denied }: z.infer<typeof AccessQuery>,
): Promise<AccessPage> {
  const start = after || (await positionBefore(tx, since))
  if (start === undefined) return { accesses: [], next: null }
  const following = tx
    .on(accesses)
    .selectFrom('access_audit')
    .where('position', '>', start)
    .orderBy('position')
  const end = (await following.select('position').limit(1).offset(SPAN).executeTakeFirst())?.position
  // The sum keeps the database from using the index on the time, which is not in this order.
  let query = following.where(sql<number>`at + 0`, '>=', since)
  if (end !== undefined) query = query.where('position', '<=', end)
  if (caller) query = query.where('caller', '=', caller)
  if (denied) query = query.where('outcome', '!=', 'allowed')
  const rows = await query.selectAll().limit(PAGE).execute()
  return {
    accesses: rows.map(({ position: _, at, ...rest }) => ({ at: instant(at), ...rest })),
    next: rows[PAGE - 1]?.position ?? end ?? null,
  }
}
