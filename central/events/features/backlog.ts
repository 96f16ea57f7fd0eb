import { randomUUID } from 'node:crypto'
import type { Id } from '../../../protocols/canonical.ts'
import { createTables, type DatabaseSchema } from '../../storage/db/schema.ts'
import { table } from '../../storage/db/table.ts'
import type { PastEvent } from './events.ts'

/** Under a subject's lock, no more than about this many of their events are read or deleted at once. */
export const LONG_HISTORY = 2000

/** The subjects who have a backlog. The backlog itself is stored with their features. */
export const backlogs = table('backlogs', { subject: 'integer' }, ['subject'])

/**
 * The one row of the latest backfill of everyone's totals. `after_subject` is the key after which it continues, and
 * null once it is complete.
 */
export const backfills = table(
  'backfills',
  { name: 'text', definitions: 'text', after_subject: 'integer?', is_cancelled: 'integer' },
  ['name'],
)

export const backfillSchema: DatabaseSchema = {
  name: 'backfill',
  migrations: [createTables(backlogs, backfills)],
}

/** A revocation whose events, those that arrived before it, are still to be deleted. */
export interface PendingRevocation {
  id: string
  purpose: string
  before: number
}

/**
 * The work that a subject's totals are behind by, because it was too long for a transaction of ingest. Their events
 * are still stored and acknowledged, but wait to be counted and decided.
 */
export interface Backlog {
  /** Changes whenever totals that are being built have become wrong. */
  id: string
  /** While `writing`, the totals are stored but some values of a `distinct()` are not yet. */
  stage: 'unbuilt' | 'writing' | 'built'
  /** The arrival of the first event that waits. */
  from: number
  /** No event that waits is older than this. */
  earliest: number
  /** The bundle that was in force from each arrival on. */
  bundles: [from: number, bundle: Id][]
  /** The purposes that did not hold before an arrival. */
  granted: [purpose: string, from: number][]
  revoked: PendingRevocation[]
  /** The arrivals that a merge has put behind waiting ones. They are yet to be counted, but have been decided. */
  decided: [from: number, before: number][]
}

export function newBacklog(from: number): Backlog {
  const earliest = Number.MAX_SAFE_INTEGER
  return {
    id: randomUUID(),
    stage: 'unbuilt',
    from,
    earliest,
    bundles: [],
    granted: [],
    revoked: [],
    decided: [],
  }
}

export function restart(backlog: Backlog): void {
  backlog.id = randomUUID()
  backlog.stage = 'unbuilt'
}

export function noteWaiting(
  backlog: Backlog,
  arrival: number,
  emittedAt: number,
  bundle: Id | undefined,
): void {
  backlog.earliest = Math.min(backlog.earliest, emittedAt)
  if (bundle && backlog.bundles.at(-1)?.[1] !== bundle) backlog.bundles.push([arrival, bundle])
}

export function noteGrant(backlog: Backlog, purpose: string, arrival: number): void {
  backlog.granted = [...backlog.granted.filter(([name]) => name !== purpose), [purpose, arrival]]
}

export function noteRevocation(backlog: Backlog, purpose: string, before: number): void {
  const others = backlog.revoked.filter((each) => each.purpose !== purpose)
  backlog.revoked = [...others, { id: randomUUID(), purpose, before }]
}

/** Appends the backlog of a merged subject, whose arrivals now count from `offset`. Neither may have a pending revocation. */
export function appendBacklog(backlog: Backlog, other: Backlog, offset: number): void {
  const isWaiting = backlog.from < offset
  if (isWaiting) backlog.decided.push([offset, offset + other.from])
  else backlog.from = offset + other.from
  backlog.earliest = isWaiting ? Number.MIN_SAFE_INTEGER + 1 : other.earliest
  for (const [from, bundle] of other.bundles) backlog.bundles.push([offset + from, bundle])
  for (const [from, before] of other.decided) backlog.decided.push([offset + from, offset + before])
}

export const isRevoking = (backlog: Backlog | undefined, purpose: string): boolean =>
  backlog?.revoked.some((each) => each.purpose === purpose) ?? false

/** Whether a stored event has been revoked, and only waits to be deleted. */
export function isRevoked(
  backlog: Pick<Backlog, 'revoked'> | undefined,
  { purpose, arrival = 0 }: Pick<PastEvent, 'purpose' | 'arrival'>,
): boolean {
  return (backlog?.revoked ?? []).some((each) => each.purpose === purpose && arrival < each.before)
}
