import type { MessagePort } from 'node:worker_threads'
import { sql } from 'kysely'
import type { Bundle } from '../../../contracts/bundle.ts'
import type { Progress } from '../../../protocols/admin/operation.ts'
import type { Answer, ErrorCode } from '../../../protocols/errors.ts'
import type { Transaction } from '../db/database.ts'
import { commits } from '../db/schema.ts'
import type { Row } from '../db/table.ts'

// What central's main thread and a question's thread tell each other.

export type BundleBytes = Pick<Bundle, 'id' | 'artifacts'>

export interface SnapshotSource {
  url: string | undefined
  file: string
  /** If `url` is a read replica: the primary's counts of commits, which the snapshot must have reached. */
  commits?: Row<typeof commits>[]
}

/** One attempt to answer a question. */
export interface Task {
  name: string
  input: object
  /** The fields of the input that are bundles. */
  bundles: Record<string, BundleBytes>
  last: unknown
  isStarved: boolean
  source: SnapshotSource
  /** Its one element becomes 1 when the thread is to stop. A busy thread reads no messages, but does see this. */
  stop: Int32Array
  /** The thread waits for a message after each piece, and closes this once it has closed the snapshot. */
  port: MessagePort
}

export type Reply =
  | { kind: 'begun'; erasures: string }
  | { kind: 'progress'; progress: Progress }
  | { kind: 'piece'; piece: unknown }
  | { kind: 'end' }
  // An error would lose its code on the way between threads. Only a `PulseError` has one here.
  | { kind: 'failure'; message: string; code?: ErrorCode; answer?: Answer }

/** Returns a text that changes with every erasure, through whichever replica of central it was made. */
export async function erasureStamp(tx: Transaction): Promise<string> {
  const query = sql`select count(*) as count, max(erasure_id) as latest from erasures`
  return JSON.stringify((await query.execute(tx.on(commits))).rows)
}
