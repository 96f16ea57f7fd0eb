import type { EventType } from '../../../contracts/telemetry/read.ts'
import type { Id } from '../../../protocols/canonical.ts'
import { DAY } from '../../../protocols/time.ts'
import type { Subject } from '../../people/subjects/subjects.ts'
import type { Transaction } from '../../storage/db/database.ts'
import type { NewEventRow } from '../features/events.ts'
import type { RunningFeatures } from '../features/running.ts'
import { type ExpiringEvents, foldEvents } from './folding.ts'
import type { RetentionPolicies } from './policies.ts'
import type { RetentionPolicy } from './policy.ts'

interface Arrival {
  type: EventType
  contract: Id
  emittedAt: number
  signedAt: number
}

/**
 * Applies retention within one transaction of ingest. An event that is already past its retention is added to
 * the remainders, and never stored.
 */
export class ExpiredArrivals {
  readonly #horizons = new Map<Arrival, number>()
  readonly #expiring = new Map<number, ExpiringEvents>()
  #policy: RetentionPolicy | undefined

  constructor(
    private readonly retention: RetentionPolicies,
    private readonly sandbox: string,
    private readonly now: number,
  ) {}

  /**
   * Finds the events that have already expired. It uses the earlier of central's clock and the sender's, so
   * that a wrong clock never deletes a live event.
   */
  async detectExpired(arrivals: Arrival[]): Promise<void> {
    const timeOf = ({ signedAt }: Arrival): number => Math.min(this.now, signedAt)
    const old = arrivals.filter((each) => each.emittedAt < timeOf(each) - each.type.retentionDays * DAY)
    if (old.length === 0) return
    this.#policy = await this.retention.policyOf(this.sandbox, this.now)
    for (const each of old) {
      const horizon = await this.#policy?.horizonOf(each.type.storedName, each.contract, timeOf(each))
      if (horizon !== undefined && each.emittedAt < horizon) this.#horizons.set(each, horizon)
    }
  }

  /** For an event that is too old, the time before which those of its type have expired. */
  horizonFor(arrival: Arrival): number | undefined {
    return this.#horizons.get(arrival)
  }

  /** Collects an event if it has expired, and returns whether it did. The caller must then not store it. */
  take(arrival: Arrival, subject: Subject, running: RunningFeatures, row: NewEventRow): boolean {
    const horizon = this.horizonFor(arrival)
    if (horizon === undefined) return false
    const entry = this.#expiring.get(subject.key) ?? { subject, running, rows: [], horizon }
    entry.rows.push(row)
    entry.horizon = Math.max(entry.horizon, horizon)
    this.#expiring.set(subject.key, entry)
    return true
  }

  /** Drops the collected events of a purpose that has been revoked. */
  forget({ key }: Subject, purpose: string): void {
    const entry = this.#expiring.get(key)
    if (entry) entry.rows = entry.rows.filter((row) => row.purpose !== purpose)
  }

  /**
   * Adds the collected events to the remainders. This changes the subjects' features, so save those
   * afterwards.
   */
  async save(tx: Transaction): Promise<void> {
    const expiring = [...this.#expiring.values()]
    if (!this.#policy || expiring.length === 0) return
    await foldEvents(tx, expiring, this.#policy, this.now)
  }
}
