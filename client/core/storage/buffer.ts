import { toUtf8 } from '../../../protocols/bytes.ts'
import type { Session, StateTransaction, Timestamped } from './state-store.ts'

/** Revocations are `urgent`: they are buffered separately, so that neither a backlog nor a halt delays them. */
export type SendPriority = 'urgent' | 'ordered'

/** A buffered item: an event that has passed the contract, or a change of consent, address, profile or ids. */
export interface BufferEntry extends Timestamped {
  item: {
    identity?: string
    tenant?: string
    event_type?: string
    event_id?: string
    fields?: Record<string, unknown>
    consent?: Record<string, boolean>
    change_id?: string
    contact?: { email: string | null }
    profile?: Record<string, unknown>
    merge?: { from?: string | undefined }
  }
  purpose?: string
}

export interface StoredEntry {
  key: string
  size: number
  entry: BufferEntry
}

const PAGE = 1000
export const padded = (number: number): string => String(number).padStart(16, '0')

/** The prefix of a session's keys. All keys with this prefix are deleted when the session ends. */
export const prefixOf = ({ id }: Session): string => `session/${padded(id)}/`

export function append(
  tx: StateTransaction,
  session: Session,
  priority: SendPriority,
  entry: BufferEntry,
): void {
  const text = JSON.stringify(entry)
  tx.changes.push([`${prefixOf(session)}${priority}/${padded(++tx.saved.counter)}`, text])
  tx.saved.waiting++
  tx.saved.bytes += toUtf8(text).length
}

/** Reads the oldest entries that a session has buffered at one priority. */
export async function oldestEntries(
  tx: StateTransaction,
  session: Session,
  priority: SendPriority,
  range: { limit: number; after?: string },
): Promise<StoredEntry[]> {
  const rows = await tx.list(`${prefixOf(session)}${priority}/`, range)
  return rows.map(([key, text]) => ({ key, size: toUtf8(text).length, entry: JSON.parse(text) }))
}

export async function* allEntries(
  tx: StateTransaction,
  session: Session,
  priority: SendPriority,
): AsyncGenerator<StoredEntry> {
  let page: StoredEntry[] = []
  do {
    page = await oldestEntries(tx, session, priority, { limit: PAGE, after: page.at(-1)?.key })
    yield* page
  } while (page.length === PAGE)
}

/** Removes an entry. If a reason is given and the entry is an event, the event is counted as dropped. */
export function remove(tx: StateTransaction, { key, size, entry }: StoredEntry, reason?: string): void {
  tx.changes.push([key])
  tx.saved.waiting--
  tx.saved.bytes -= size
  if (reason && entry.item.event_type) tx.drops.push({ reason, type: entry.item.event_type })
}

/**
 * Removes the events, grants and derived values that are buffered under the given purposes. A service passes
 * the identity whose entries are meant.
 */
export async function purge(
  tx: StateTransaction,
  session: Session,
  purposes: string[],
  identity?: string,
): Promise<void> {
  if (purposes.length === 0) return
  // The key of each value in a `PurposeStore` ends with the purposes that the value depends on.
  for (const [key] of await tx.list(`${prefixOf(session)}kept/`))
    if (key.split(' ').some((word) => purposes.includes(word))) tx.changes.push([key])
  for await (const stored of allEntries(tx, session, 'ordered')) {
    const { purpose = '', item } = stored.entry
    if (purposes.includes(purpose) && item.identity === identity) remove(tx, stored, 'consent_revoked')
  }
}

/** Drops the oldest events until the buffer is within `maxBytes`. Changes of consent are never dropped. */
export async function evictOldest(tx: StateTransaction, maxBytes: number): Promise<void> {
  for (const session of tx.saved.sessions) {
    for await (const stored of allEntries(tx, session, 'ordered')) {
      if (tx.saved.bytes <= maxBytes) return
      if (stored.entry.item.event_type) remove(tx, stored, 'buffer_full')
    }
  }
}
