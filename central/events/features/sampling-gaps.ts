import type { Aggregate } from '../../../contracts/semantic/definitions.ts'
import { DAY } from '../../../protocols/time.ts'
import type { Transaction } from '../../storage/db/database.ts'
import { type Row, table } from '../../storage/db/table.ts'

/** The UTC days on which an event type was sampled, each given by its end. */
export const sampledDays = table('sampled_days', { event_type: 'text', ends_at: 'integer' }, [
  'event_type',
  'ends_at',
])

/**
 * Tracks the days on which stored events have gaps from sampling. A contract may count for each subject an
 * event type that an earlier one sampled, and a value that reaches back into those days would be wrong.
 */
export class SamplingGaps {
  readonly #ends = new Map<string, number>()
  readonly #new = new Map<string, Row<typeof sampledDays>>()

  #loading: Promise<void> | undefined

  /** Only the first call reads the table. */
  load(tx: Transaction, aggregates: readonly Aggregate[]): Promise<void> {
    this.#loading ??= (async () => {
      const types = [...new Set(aggregates.flatMap(({ storedEvents }) => storedEvents))].map((type) => [type])
      for (const row of await tx.find(sampledDays, ['event_type'], types)) this.#extend(row)
    })()
    return this.#loading
  }

  note(event_type: string, emittedAt: number): void {
    const row = { event_type, ends_at: (Math.floor(emittedAt / DAY) + 1) * DAY }
    this.#new.set(`${event_type} ${row.ends_at}`, row)
    this.#extend(row)
  }

  /** Whether an aggregate over the events after `edge` would miss some that were sampled out. */
  affects({ storedEvents, availableFrom = -Infinity }: Aggregate, edge: number): boolean {
    if (this.#ends.size === 0) return false
    return storedEvents.some((type) => (this.#ends.get(type) ?? -Infinity) > Math.max(edge, availableFrom))
  }

  save(tx: Transaction): Promise<void> {
    const rows = [...this.#new.values()]
    this.#new.clear()
    return tx.insert(sampledDays, rows, 'keep')
  }

  #extend({ event_type, ends_at }: Row<typeof sampledDays>): void {
    this.#ends.set(event_type, Math.max(ends_at, this.#ends.get(event_type) ?? -Infinity))
  }
}
