import type { Bundle } from '../../contracts/bundle.ts'
import type { Occurrence } from '../../contracts/definitions.ts'
import { reportedMetrics, startOf } from '../../contracts/on-device.ts'
import { DAY } from '../../protocols/time.ts'
import type { Session, Transaction } from '../core/vault.ts'
import { discard, type Entry, Kept } from './kept.ts'

/** Each UTC day has its own quota, so that what is kept of one period never depends on another. */
export const BYTES_A_DAY = 128 * 1024

export type Noted = Occurrence & { id?: string | undefined }

/** The raw events that on-device metrics are worked out from, named by their times. They never leave. */
export const DIARY = new Kept<Noted>('diary')

/** Deletes what is past its retention or its day's quota, or from before a revocation, and returns the rest. */
export async function tidy(
  tx: Transaction,
  session: Session,
  { metrics }: Bundle,
  now: number,
): Promise<Entry<Noted>[]> {
  const reported = reportedMetrics(metrics).map(({ onDevice }) => onDevice)
  const bytes = new Map<number, number>()
  const ids = new Set<string>()

  const stays = ({
    value: { type, emittedAt, id },
    purposes: [purpose = ''],
    size,
  }: Entry<Noted>): boolean => {
    const isNeeded = reported.some(
      ({ purpose: own, aggregate, periodMs }) =>
        own === purpose &&
        aggregate.storedEvents.includes(type) &&
        emittedAt >= startOf(periodMs, now) - periodMs,
    )
    // Consent may have been withdrawn and given again elsewhere, while this device was away.
    const revokedAt = session.person?.consent[purpose]?.revoked_at
    const isRevoked = revokedAt && emittedAt + (tx.saved.offset ?? 0) <= Date.parse(revokedAt)
    if (!isNeeded || isRevoked || emittedAt > now + DAY) return false
    const day = Math.floor(emittedAt / DAY)
    const name = `${day} ${purpose} ${id}`
    if (id !== undefined && ids.has(name)) return false
    ids.add(name)
    bytes.set(day, (bytes.get(day) ?? 0) + size)
    return (bytes.get(day) as number) <= BYTES_A_DAY
  }
  return (await DIARY.list(tx, session)).filter((entry) => stays(entry) || void discard(tx, [entry]))
}
