import { sql } from 'kysely'
import {
  type DuplicateKeys,
  eventKeys,
  moveRecentKeys,
  unhashedKeys,
} from '../../events/features/duplicate-keys.ts'
import { type EventRow, eventKey, events, findEvents, removeEvents } from '../../events/features/events.ts'
import { remainders } from '../../events/features/remainders.ts'
import type { RunningFeatures } from '../../events/features/running.ts'
import type { Transaction } from '../../storage/db/database.ts'

/** A locked subject's key, with their features. */
export interface Side {
  key: number
  running: RunningFeatures
}

/** Central numbers its own events for each person, so two people's events with one id are different events. */
const NUMBERED_SOURCE = 'central'

/** Deletes `from`'s copy of each event that both have stored. Two different events with one id both stay. */
async function dropCopies(
  tx: Transaction,
  from: number,
  shared: Pick<EventRow, 'event_id' | 'subject' | 'source' | 'emitted_at'>[],
): Promise<void> {
  const candidates = shared.filter(({ source }) => source !== NUMBERED_SOURCE)
  const theirs = await findEvents(tx, candidates)
  const ours = await findEvents(
    tx,
    candidates.map((each) => ({ ...each, subject: from })),
  )
  const copies = candidates.flatMap((each) => {
    const [kept, copy] = [theirs.get(eventKey(each)), ours.get(eventKey({ ...each, subject: from }))]
    return copy && kept?.event_type === copy.event_type && kept.fields === copy.fields ? copy : []
  })
  await removeEvents(tx, copies)
}

/**
 * Moves the duplicate keys. A key is a hash that includes its subject, so those of stored events are computed anew.
 * Those of deleted events cannot be, and ingest then looks for them under the former subject too.
 */
async function moveKeys(tx: Transaction, from: Side, into: Side, duplicates: DuplicateKeys): Promise<void> {
  const stored = await tx.find(events, ['subject'], [[from.key]], {
    columns: ['event_id', 'source', 'emitted_at'],
  })
  const rehashed = stored.map((row) => {
    return { ...row, subject: into.key, digest: duplicates.digestOf(into.key, row.source, row.event_id) }
  })
  const shared = new Set(await duplicates.knownAmong(tx, rehashed, new Map([[into.key, into.running]])))
  await dropCopies(tx, from.key, [...shared])

  await moveRecentKeys(tx, new Map([[from.key, from.running]]), 1)
  const replaced = new Set(stored.map((row) => duplicates.digestOf(from.key, row.source, row.event_id)))
  const left = (await tx.find(eventKeys, ['subject'], [[from.key]])).filter(
    ({ digest }) => !replaced.has(digest),
  )
  if (left.length > 0) from.running.formerKeys = [...(from.running.formerKeys ?? []), from.key]
  const digests = [...left, ...rehashed.filter((key) => !shared.has(key))]
  await tx.insert(
    eventKeys,
    digests.map(({ digest }) => ({ subject: into.key, digest })),
    'keep',
  )
  const unhashed = await tx.find(unhashedKeys, ['subject'], [[from.key]])
  await tx.insert(
    unhashedKeys,
    unhashed.map((row) => ({ ...row, subject: into.key })),
    'keep',
  )
  for (const table of [eventKeys, unhashedKeys]) await tx.remove(table, ['subject'], [[from.key]])
}

/**
 * Moves one subject's events, and what remains of the expired ones, to another. The caller saves the features,
 * whose totals are rebuilt from those when they are next needed.
 */
export async function moveHistory(
  tx: Transaction,
  from: Side,
  into: Side,
  duplicates: DuplicateKeys,
): Promise<void> {
  await moveKeys(tx, from, into, duplicates)
  const moved = { subject: into.key, arrival: sql<number>`arrival + ${into.running.arrivals}` }
  await tx.on(events).updateTable('events').set(moved).where('subject', '=', from.key).execute()
  // A definition may have any number of parts, so the two subjects' rows need not be folded together.
  if (from.running.remainders)
    await tx
      .on(remainders)
      .updateTable('remainders')
      .set({ ...moved, part: sql<string>`part || ${` from ${from.key}`}` })
      .where('subject', '=', from.key)
      .execute()
  into.running.absorb(from.running)
}
