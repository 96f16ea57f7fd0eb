import type { Bundle } from '../../contracts/bundle.ts'
import { revocationIn, type ServiceItem } from '../../protocols/telemetry/batch.ts'
import type { RefusalsItem } from '../../protocols/telemetry/gateway.ts'
import { declaredFields } from './messages/intake.ts'
import { BATCH, type QueuedItem, type QueueEntry } from './queue.ts'
import { RefusalCounter } from './refusals.ts'

/** Takes as many entries as fit in one batch, for as long as `belongs` holds for the next. */
export async function takeBatch(
  entries: AsyncIterable<QueueEntry>,
  belongs: (entry: QueueEntry, first: QueueEntry) => boolean = () => true,
): Promise<{ entries: QueueEntry[]; bytes: number; isFull: boolean }> {
  const taken: QueueEntry[] = []
  let [items, bytes] = [0, 0]
  for await (const entry of entries) {
    const fits = items + entry.items.length <= BATCH.items && bytes + entry.size <= BATCH.bytes
    if (taken[0] && !(fits && belongs(entry, taken[0]))) return { entries: taken, bytes, isFull: true }
    items += entry.items.length
    bytes += entry.size
    taken.push(entry)
  }
  return { entries: taken, bytes, isFull: false }
}

/** Fits an item to a bundle other than the one that mapped it, by dropping the fields that this one does not keep. */
function fitted(item: QueuedItem, bundle: Bundle, refusals: RefusalCounter, isPublic = false): QueuedItem {
  if ('item' in item) return { ...item, item: fitted(item.item, bundle, refusals, true) as ServiceItem }
  if (!('event_type' in item)) return item
  const type = bundle.eventsByEveryName.get(item.event_type)
  if (!type) return { ...item, fields: {} }
  const count = (name: string): void => refusals.add('undeclared_field', type.name, name, isPublic)
  return { ...item, fields: declaredFields(type, item.fields ?? {}, count) }
}

/** Returns the items of one batch. `bundle` is given if the bundle that mapped the entries is no longer accepted. */
export function itemsOf(entries: readonly QueueEntry[], bundle?: Bundle): (QueuedItem | RefusalsItem)[] {
  const refusals = new RefusalCounter()
  const items: (QueuedItem | RefusalsItem)[] = []
  for (const entry of entries) {
    for (const item of entry.items) items.push(bundle ? fitted(item, bundle, refusals) : item)
    for (const count of entry.refusals) refusals.merge(count)
  }
  const { counts } = refusals
  if (counts.length > 0) items.push({ gateway: 'refusals', counts })
  return items
}

/** Returns the part of an item that withdraws consent, if any. */
export function revocationOf(item: QueuedItem): QueuedItem | undefined {
  if (!('gateway' in item)) return revocationIn(item)
  if (item.gateway === 'public') {
    const inner = revocationIn(item.item)
    return inner && { ...item, item: inner }
  }
  const {
    email: _email,
    profile: _profile,
    traits: _traits,
    tenant: _tenant,
    consent = {},
    ...envelope
  } = item
  const refused = Object.entries(consent).filter(([, isGranted]) => !isGranted)
  return refused.length > 0 ? { ...envelope, consent: Object.fromEntries(refused) } : undefined
}
