import { sql } from 'kysely'
import { eraseInputs } from '../../decisions/engine/revoked-inputs.ts'
import { decisions } from '../../decisions/engine/tables.ts'
import {
  type DuplicateKeys,
  eventKeys,
  moveRecentKeys,
  unhashedKeys,
} from '../../events/features/duplicate-keys.ts'
import {
  type EventRow,
  eventKey,
  events,
  findEvents,
  removeEvents,
  replaceEvents,
} from '../../events/features/events.ts'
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

/**
 * Deletes `from`'s copy of each event that both have stored. An event that shares only its id with one of the
 * person's gets a suffix, since a warehouse keeps one row for each subject, source and id.
 */
async function resolveSharedIds(
  tx: Transaction,
  from: number,
  shared: Pick<EventRow, 'event_id' | 'subject' | 'source' | 'emitted_at'>[],
): Promise<void> {
  const kept = await findEvents(tx, shared)
  const moving = await findEvents(
    tx,
    shared.map((each) => ({ ...each, subject: from })),
  )
  const [copies, namesakes]: [EventRow[], EventRow[]] = [[], []]
  for (const each of shared) {
    const [other, row] = [kept.get(eventKey(each)), moving.get(eventKey({ ...each, subject: from }))]
    if (!other || !row) continue
    const isAlike = other.event_type === row.event_type && other.fields === row.fields
    if (isAlike && row.source !== NUMBERED_SOURCE) copies.push(row)
    else namesakes.push(row)
  }
  await removeEvents(tx, copies)
  if (namesakes.length === 0) return

  const renamed = <Row extends { event_id: string | null }>(row: Row): Row => ({
    ...row,
    event_id: `${row.event_id}~merged-${from}`,
  })
  await replaceEvents(tx, namesakes.map(renamed))
  const ids = new Set<string | null>(namesakes.map(({ event_id }) => event_id))
  const made = await tx.find(decisions, ['subject'], [[from]], { columns: ['decision_id', 'event_id'] })
  await tx.update(decisions, made.filter(({ event_id }) => ids.has(event_id)).map(renamed))
}

/** Deletes what a revocation has left for later. After the merge that would reach the other's history too. */
async function finishRevocations(tx: Transaction, { key, running }: Side): Promise<void> {
  for (const { purpose, before } of running.backlog?.revoked.splice(0) ?? []) {
    await tx.remove(events, ['subject', 'purpose', ['arrival', '<']], [[key, purpose, before]])
    await eraseInputs(tx, key, purpose)
  }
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
  await resolveSharedIds(tx, from.key, [...shared])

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
  // Once hashed, one of these may equal a recent key, which could then never be moved.
  if (unhashed.length > 0) await moveRecentKeys(tx, new Map([[into.key, into.running]]), 1)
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
  for (const side of [from, into]) await finishRevocations(tx, side)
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
