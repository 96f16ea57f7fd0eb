import { setImmediate } from 'node:timers/promises'
import { type Database, PAGE_ROWS, type Transaction } from '../../storage/db/database.ts'
import { type Table, table } from '../../storage/db/table.ts'
import { personalTables } from '../subjects/subjects.ts'

const subjects = table('subjects', { key: 'integer', origin: 'text' }, ['key'])

/** A waiting action of someone erased would hold up its queue, and the events take longest. */
const ORDER: Record<string, number> = { outbox: -1, events: 1 }
const rankOf = ({ name }: Table): number => ORDER[name] ?? 0

/** Deletes up to `limit` of each subject's rows from every table. */
export async function deleteRows(tx: Transaction, keys: number[], limit: number): Promise<void> {
  for (const each of keys.length > 0 ? await personalTables(tx) : [])
    for (const key of keys) await tx.removeSome(each, key, limit)
}

/**
 * Deletes the rows that are left of a person who is marked as erased. Nothing adds to them any more, and each
 * transaction takes about a page, so that ingest never waits for longer.
 */
export async function deleteRemainingRows(
  database: Database,
  origin: string,
  signal: AbortSignal,
): Promise<void> {
  const parts = await database.transaction(async (tx) => {
    const own = await tx.find(subjects, ['origin'], [[origin]])
    const tables = (await personalTables(tx)).sort((a, b) => rankOf(a) - rankOf(b))
    return tables.flatMap((each) => own.map(({ key }) => [each, key] as const))
  })
  while (parts.length > 0) {
    signal.throwIfAborted()
    await database.transaction(async (tx) => {
      // Otherwise rows that another replica has just taken would pass for the end of a table.
      await tx.exclusive(`erasure ${origin}`)
      for (let [next] = parts; next && (await tx.removeSome(...next, PAGE_ROWS)) === 0; [next] = parts)
        parts.shift()
    })
    await setImmediate()
  }
}
