import type { Bundle } from '../../contracts/bundle.ts'
import type { EventType } from '../../contracts/telemetry.ts'
import type { Id } from '../../protocols/canonical.ts'
import { DAY } from '../../protocols/time.ts'
import type { Transaction } from '../db/database.ts'
import { DELETED, type EventRow, events } from '../features/events.ts'
import { keyLifetime, windowsOver } from '../features/lifetimes.ts'
import { permissionsUnder } from '../features/permissions.ts'
import type { Outlook } from '../features/running.ts'
import { loadFeatures, saveFeatures } from '../features/store.ts'
import type { Subject } from '../subjects/subjects.ts'
import type { Count } from './runs.ts'

export interface Terms {
  /** The bundles in force on the sandbox's channels. There is at least one. */
  bundles: Bundle[]
  /** For each of those channels, the bundles that have been in force, newest first. */
  histories: Id[][]
  bundleNamed(id: Id): Promise<Bundle | undefined>
  now: number
}

interface Lifetime {
  event: number
  key: number
  /** The longest window that counts it, or 0. */
  window: number
}

/** The bundles in force that have a type. If none has, the last on each channel that did. */
async function bundlesWith(
  storedName: string,
  { bundles, histories, bundleNamed }: Terms,
): Promise<Bundle[]> {
  const found = bundles.filter((bundle) => bundle.eventsByEveryName.has(storedName))
  if (found.length > 0) return found
  for (const history of histories) {
    for (const id of history) {
      const bundle = await bundleNamed(id)
      if (!bundle?.eventsByEveryName.has(storedName)) continue
      found.push(bundle)
      break
    }
  }
  return found
}

/** An event stays while anything counts it: a window must take it back, and any state may have to be rebuilt. */
async function lifetimeOf(storedName: string, contract: Id, terms: Terms): Promise<Lifetime> {
  // A type that was rolled back may return with its metrics. One that was dropped is not kept for good.
  const isDropped = terms.bundles.every(({ droppedEvents }) => droppedEvents.has(storedName))
  const each = (await bundlesWith(storedName, terms)).map((bundle) => {
    const { name, retentionDays } = bundle.eventsByEveryName.get(storedName) as EventType
    const windows = windowsOver(name, bundle)
    const window = Math.max(0, ...(isDropped ? windows.filter(Number.isFinite) : windows))
    return {
      event: Math.max(retentionDays * DAY, window),
      key: keyLifetime(name, retentionDays, bundle),
      window,
    }
  })
  const longest = (part: keyof Lifetime): number =>
    each.length > 0 ? Math.max(...each.map((one) => one[part])) : Infinity
  // A rollback to the contract that it was sent under would take it again.
  const own = await terms.bundleNamed(contract)
  const sent = own?.eventsByEveryName.get(storedName)
  const ownKey = own && sent ? keyLifetime(sent.name, sent.retentionDays, own) : 0
  return { event: longest('event'), key: Math.max(longest('key'), ownKey), window: longest('window') }
}

/** Moves each subject's windows to the given time, while the events that leave them are still there. */
async function settleFeatures(
  tx: Transaction,
  bundle: Bundle,
  page: Subject[],
  ends: Map<number, number>,
): Promise<void> {
  const permit = permissionsUnder(bundle)
  const outlooks = new Map<number, Outlook>()
  for (const { key, consent } of page) {
    const end = ends.get(key)
    if (end !== undefined)
      outlooks.set(key, {
        from: end,
        until: end,
        mayRevoke: false,
        mayGrant: false,
        allows: permit(consent).allows,
      })
  }
  const loaded = await loadFeatures(tx, bundle, outlooks)
  for (const [key, { allows, until }] of outlooks) {
    loaded.get(key)?.backfill(allows)
    loaded.get(key)?.advance(until)
  }
  await saveFeatures(tx, loaded)
}

/** Deletes the expired events of locked subjects, and the keys that no longer stop a duplicate. */
export async function expireEvents(
  tx: Transaction,
  page: Subject[],
  terms: Terms,
  count: Count,
): Promise<void> {
  const { bundles, now } = terms
  const days = bundles.flatMap((bundle) =>
    [...bundle.events.values()].map(({ retentionDays }) => retentionDays),
  )
  const youngest = now - Math.min(30, ...days) * DAY
  const old = await tx.find(
    events,
    ['subject', ['emitted_at', '<']],
    page.map(({ key }) => [key, youngest]),
    {
      columns: ['event_id', 'subject', 'source', 'event_type', 'contract_id', 'emitted_at'],
    },
  )

  const lifetimes = new Map<string, Lifetime>()
  const ends = new Map<number, number>()
  const expired: EventRow[] = []
  for (const row of old) {
    const [type, contract, time] = [row.event_type as string, row.contract_id as Id, row.emitted_at as number]
    const lifetime = lifetimes.get(`${type} ${contract}`) ?? (await lifetimeOf(type, contract, terms))
    lifetimes.set(`${type} ${contract}`, lifetime)
    if (time + lifetime.event >= now) continue
    ends.set(row.subject, Math.max(ends.get(row.subject) ?? -Infinity, time + lifetime.window))
    expired.push({
      ...row,
      ...DELETED,
      key_until: Number.isFinite(lifetime.key) ? time + lifetime.key : null,
    })
    count(`events.${type}`, 1)
  }
  await settleFeatures(tx, bundles[0] as Bundle, page, ends)
  await tx.insert(events, expired, 'replace')

  const { numDeletedRows } = await tx
    .on(events)
    .deleteFrom('events')
    .where(
      'subject',
      'in',
      page.map(({ key }) => key),
    )
    .where('emitted_at', 'is', null)
    .where('key_until', '<', now)
    .executeTakeFirstOrThrow()
  count('event_keys', Number(numDeletedRows))
}
