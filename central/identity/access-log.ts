import * as z from 'zod'
import { DAY, HOUR, instant } from '../../protocols/time.ts'
import type { Database } from '../db/database.ts'
import type { NewRow } from '../db/table.ts'
import type { Store } from './store.ts'
import { accesses } from './tables.ts'

const PAGE = 1000

/** `outcome` is `allowed`, or why it was denied. `count` is how many it asked about, or how many were denied. */
export type Access = NewRow<typeof accesses>

/** Who asked identity mapping for what, and why. It never says about whom. */
export class AccessLog {
  #waiting: Access[] = []
  #writing: Promise<unknown> = Promise.resolve()
  #expiredAt = -Infinity

  constructor(
    private readonly database: Database,
    private readonly keepDays: number,
  ) {}

  /** Strangers can cause denials and calls for links. Like ones that wait together become one row. */
  note(access: Access): void {
    const { caller, operation, outcome } = access
    const like =
      (outcome !== 'allowed' || caller === 'links') &&
      this.#waiting.find(
        (row) => row.outcome === outcome && row.caller === caller && row.operation === operation,
      )
    if (like) like.count += access.count
    else this.#waiting.push(access)
  }

  /** Resolves when all that was noted is on the disk. Those who ask meanwhile share a commit. */
  flush(): Promise<void> {
    const written = this.#writing.then(() => this.#write())
    this.#writing = written.catch(() => {})
    return written
  }

  async #write(): Promise<void> {
    const rows = this.#waiting.splice(0)
    const now = rows.at(-1)?.at
    if (now === undefined) return
    try {
      await this.database.transaction(async (tx) => {
        await tx.insert(accesses, rows)
        if (now - this.#expiredAt < HOUR) return
        await tx.remove(accesses, [['at', '<']], [[now - this.keepDays * DAY]])
        this.#expiredAt = now
      })
    } catch (error) {
      this.#waiting = [...rows, ...this.#waiting]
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

export interface AccessPage {
  accesses: (Omit<Access, 'at'> & { at: string })[]
  next: number | null
}

export async function readAccesses(
  { tx }: Store,
  { after, since, caller, denied }: z.infer<typeof AccessQuery>,
): Promise<AccessPage> {
  let query = tx
    .on(accesses)
    .selectFrom('access_audit')
    .where('position', '>', after)
    .where('at', '>=', since)
  if (caller) query = query.where('caller', '=', caller)
  if (denied) query = query.where('outcome', '!=', 'allowed')
  const rows = await query.selectAll().orderBy('position').limit(PAGE).execute()
  return {
    accesses: rows.map(({ position: _, at, ...rest }) => ({ at: instant(at), ...rest })),
    next: rows[PAGE - 1]?.position ?? null,
  }
}
