import { MINUTE, SECOND } from '../../../protocols/time.ts'
import type { Transaction } from '../../storage/db/database.ts'
import { endOfSpanIn, firstDueIn, type Head, type QueueKey } from './queues.ts'

/** An action's due time is read before its transaction commits, so the action may appear this much later. */
const COMMIT_LAG = 5 * SECOND
/** The least time from the start of one sweep to that of the next. */
const SWEEP_INTERVAL = MINUTE

/**
 * Finds the due actions for a target that leaves the app's to devices. Most of those wait for a device, and there
 * may be millions, so a search looks only at the ones that have newly come due and at one span of the older ones.
 * That sweep finds an action that committed late, and one whose person has lost their last device.
 */
export class DevicelessSearch {
  #recentFrom = Infinity
  /** The due time at which the sweep goes on, while one is under way. */
  #sweepFrom: number | undefined
  #sweepBegan = -Infinity

  async firstDue(tx: Transaction, queues: QueueKey[], limit: number, now: number): Promise<Head[]> {
    const ofApp = queues.filter(({ target }) => target === 'app')
    const others = queues.filter(({ target }) => target !== 'app')
    const found = await firstDueIn(tx, 'pending', others, limit, now)
    if (ofApp.length === 0) return found
    const between = async (dueFrom: number, dueBy: number): Promise<number | undefined> => {
      const heads = await firstDueIn(tx, 'pending', ofApp, limit, dueBy, { dueFrom })
      found.push(...heads)
      return heads[0]?.due_at
    }

    const settled = now - COMMIT_LAG
    const recentFrom = Math.min(this.#recentFrom, settled)
    this.#recentFrom = Math.min((await between(recentFrom, now)) ?? settled, settled)

    const isSweepDue = this.#sweepFrom === undefined && now >= this.#sweepBegan + SWEEP_INTERVAL
    if (isSweepDue || now < this.#sweepBegan) [this.#sweepFrom, this.#sweepBegan] = [0, now]
    if (this.#sweepFrom !== undefined) {
      const end = Math.min(await endOfSpanIn(tx, ofApp, this.#sweepFrom), recentFrom - 1)
      const next = end + 1 < recentFrom ? end + 1 : undefined
      this.#sweepFrom = (await between(this.#sweepFrom, end)) ?? next
    }
    return found.sort((a, b) => a.due_at - b.due_at).slice(0, limit)
  }
}
