import { toUtf8 } from '../../protocols/bytes.ts'
import type { Dated, Session, Transaction } from './vault.ts'

/** Revocations wait in a lane of their own, which no queue or halt holds up. */
export type Lane = 'urgent' | 'ordered'

/** An event that has passed the contract, a change of consent, or a contact address. */
export interface Entry extends Dated {
  item: {
    identity?: string
    tenant?: string
    event_type?: string
    event_id?: string
    fields?: Record<string, unknown>
    consent?: Record<string, boolean>
    change_id?: string
    contact?: { email: string | null }
  }
  purpose?: string
}

export interface Stored {
  key: string
  size: number
  entry: Entry
}

const PAGE = 1000
export const padded = (number: number): string => String(number).padStart(16, '0')

/** All keys under this go when the session ends. */
export const prefixOf = ({ id }: Session): string => `session/${padded(id)}/`

export function append(tx: Transaction, session: Session, lane: Lane, entry: Entry): void {
  const text = JSON.stringify(entry)
  tx.changes.push([`${prefixOf(session)}${lane}/${padded(++tx.saved.counter)}`, text])
  tx.saved.waiting++
  tx.saved.bytes += toUtf8(text).length
}

/** The oldest entries of a lane. */
export async function head(
  tx: Transaction,
  session: Session,
  lane: Lane,
  range: { limit: number; after?: string },
): Promise<Stored[]> {
  const rows = await tx.list(`${prefixOf(session)}${lane}/`, range)
  return rows.map(([key, text]) => ({ key, size: toUtf8(text).length, entry: JSON.parse(text) }))
}

export async function* walk(tx: Transaction, session: Session, lane: Lane): AsyncGenerator<Stored> {
  let page: Stored[] = []
  do {
    page = await head(tx, session, lane, { limit: PAGE, after: page.at(-1)?.key })
    yield* page
  } while (page.length === PAGE)
}

/** With a reason, an event counts as dropped. */
export function remove(tx: Transaction, { key, size, entry }: Stored, reason?: string): void {
  tx.changes.push([key])
  tx.saved.waiting--
  tx.saved.bytes -= size
  if (reason && entry.item.event_type) tx.drops.push({ reason, type: entry.item.event_type })
}

/** Empties what waits under some purposes, grants included. A service says whose. */
export async function purge(
  tx: Transaction,
  session: Session,
  purposes: string[],
  identity?: string,
): Promise<void> {
  if (purposes.length === 0) return
  // An extension ends each of its keys with the purposes that the value rests on.
  for (const [key] of await tx.list(`${prefixOf(session)}kept/`))
    if (key.split(' ').some((word) => purposes.includes(word))) tx.changes.push([key])
  for await (const stored of walk(tx, session, 'ordered')) {
    const { purpose = '', item } = stored.entry
    if (purposes.includes(purpose) && item.identity === identity) remove(tx, stored, 'consent_revoked')
  }
}

/** Drops the oldest events until the rest fit. What a person answered is never dropped. */
export async function fit(tx: Transaction, maxBytes: number): Promise<void> {
  for (const session of tx.saved.sessions) {
    for await (const stored of walk(tx, session, 'ordered')) {
      if (tx.saved.bytes <= maxBytes) return
      if (stored.entry.item.event_type) remove(tx, stored, 'buffer_full')
    }
  }
}
