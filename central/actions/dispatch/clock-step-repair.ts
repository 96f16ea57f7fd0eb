import { CLOCK_TOLERANCE, SECOND } from '../../../protocols/time.ts'
import { PAGE_ROWS } from '../../storage/db/database.ts'
import { outbox } from '../outbox.ts'
import { changeActions } from './changes.ts'
import type { DeliveryWorkerInit } from './delivery-worker.ts'
import { queuesIn } from './queues.ts'

/** A transaction that read the wrong clock may commit this long after the correction. */
const LATE_COMMIT_MARGIN = 30 * SECOND

/**
 * Makes actions due that were decided, claimed or postponed while the clock ran ahead, and would otherwise
 * wait until the clock reached that time again. It runs only when this replica starts or its clock steps
 * back. If it ran all the time, two replicas whose clocks disagree would use up the attempts.
 */
export class ClockStepRepair {
  #lastReading = -Infinity
  #hasSteppedBack = false
  /** When to search for such actions, by the monotonic clock. */
  #searchTimes = [0]

  constructor(private readonly init: Pick<DeliveryWorkerInit, 'database' | 'clock'>) {}

  /** Returns how long to wait before the next run. */
  async run(): Promise<number> {
    const now = this.init.clock()
    if (now < this.#lastReading - CLOCK_TOLERANCE) {
      this.#hasSteppedBack = true
      this.#searchTimes = [0, performance.now() + LATE_COMMIT_MARGIN]
    }
    this.#lastReading = now
    if (performance.now() < (this.#searchTimes[0] ?? Infinity)) return SECOND / 4
    if ((await this.#bringForward(now)) < PAGE_ROWS) this.#searchTimes.shift()
    return 0
  }

  /**
   * Makes a page of actions due now, and returns how many it found. An action that waits for its `send_after`
   * is left alone.
   */
  #bringForward(now: number): Promise<number> {
    return this.init.database.transaction(async (tx) => {
      const ids: string[] = []
      for (const { target, action_type } of await queuesIn(tx, 'pending')) {
        const rows = await tx
          .on(outbox)
          .selectFrom('outbox')
          .select('decision_id')
          .where('state', '=', 'pending')
          .where('target', '=', target)
          .where('action_type', '=', action_type)
          .where('due_at', '>', now + CLOCK_TOLERANCE)
          .where((is) => is.or([is('ready_at', '<=', is.ref('created_at')), is('ready_at', '<=', now)]))
          .$if(!this.#hasSteppedBack, (query) => query.where('created_at', '>', now + CLOCK_TOLERANCE))
          .limit(PAGE_ROWS - ids.length)
          .execute()
        ids.push(...rows.map(({ decision_id }) => decision_id))
      }
      return (await changeActions(tx, ids, now, (locked, changes) => changes.update(locked, { due_at: now })))
        .length
    })
  }
}
