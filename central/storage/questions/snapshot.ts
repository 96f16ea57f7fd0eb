import { setTimeout } from 'node:timers/promises'
import { SECOND } from '../../../protocols/time.ts'
import type { Transaction } from '../db/database.ts'
import { openDatabase } from '../db/open.ts'
import { commits } from '../db/schema.ts'
import type { SnapshotSource } from './messages.ts'
import { asSnapshot } from './question.ts'

const REPLICA_PATIENCE = 2 * SECOND
const REPLICA_POLL = 50

export interface Snapshot {
  tx: Transaction
  close(): Promise<void>
}

/**
 * Every revocation and erasure is a counted commit, so a replica that has all of the primary's counts has those too.
 * Another database never has them.
 */
async function hasReached(tx: Transaction, wanted: SnapshotSource['commits'] = []): Promise<boolean> {
  const runs = wanted.map(({ run }) => [run])
  const counts = new Map((await tx.find(commits, ['run'], runs)).map(({ run, count }) => [run, count]))
  return wanted.every(({ run, count }) => (counts.get(run) ?? 0) >= count)
}

/** Opens a read-only transaction on a connection of its own. `check` runs before each statement, and may throw. */
export async function openSnapshot(source: SnapshotSource, check: () => void): Promise<Snapshot> {
  const database = await openDatabase(source.url, source.file, { isReader: true })
  const opened = Promise.withResolvers<Transaction>()
  const released = Promise.withResolvers<void>()
  const hold = async (tx: Transaction): Promise<boolean> => {
    if (!(await hasReached(tx, source.commits))) return false
    opened.resolve(tx)
    await released.promise
    return true
  }
  const run = async (): Promise<void> => {
    for (const deadline = performance.now() + REPLICA_PATIENCE; !(await database.transaction(hold)); ) {
      if (performance.now() > deadline) throw new Error('it lags behind the primary, or is not its replica')
      await setTimeout(REPLICA_POLL)
      check()
    }
  }
  const closed = run()
    .finally(() => database.close())
    .catch(opened.reject)
  const tx = await opened.promise

  const refuse = async (_table: unknown, rows: readonly unknown[]): Promise<void> => {
    if (rows.length > 0) throw new Error('a question cannot write to the database')
  }
  return {
    tx: asSnapshot({
      ...tx,
      on(table) {
        check()
        return tx.on(table)
      },
      find(table, conditions, tuples, options) {
        check()
        return tx.find(table, conditions, tuples, { ...options, lock: false })
      },
      insert: refuse,
      update: refuse,
      remove: refuse,
    }),
    close() {
      released.resolve()
      return closed
    },
  }
}
