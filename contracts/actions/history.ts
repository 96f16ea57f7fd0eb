import { wouldExceed } from '../../policy/rate-limits.ts'
import type { Json } from '../../protocols/canonical.ts'
import type { ActionType } from './read.ts'

type Params = Record<string, Json>
type RecentAction = [time: number, action: string, params: Params]

/**
 * This many of an action's latest decisions are kept even if no limit counts them, in case a limit is added later.
 */
const ALWAYS_KEPT = 8

/**
 * The amount that a budget counts is stored under a key that no parameter can have, so that renaming the parameter
 * does not reset the budget.
 */
const AMOUNT = '$'

/** Records when each rule last issued a decision for one subject, and that subject's recent actions. */
export class ActionHistory {
  /**
   * The time of each rule's last decision, by the rule's id. The object is replaced and never changed, because
   * snapshots refer to it.
   */
  issued: Record<string, number>
  #recent: RecentAction[]

  constructor(stored: string | undefined) {
    ;[this.issued, this.#recent] = stored ? JSON.parse(stored) : [{}, []]
  }

  /** Reads `issued` alone from a stored history. No rule's id holds a brace. */
  static issuedIn(stored: string | undefined): Record<string, number> {
    return stored ? JSON.parse(stored.slice(1, stored.indexOf('}') + 1)) : {}
  }

  serialise(): string {
    return JSON.stringify([this.issued, this.#recent])
  }

  /** Serialises the history with the recent decisions of these actions only. */
  about(actions: ReadonlySet<string>): string {
    return JSON.stringify([this.issued, this.#recent.filter(([, action]) => actions.has(action))])
  }

  /** Whether a decision would exceed one of the action's rate limits or its budget. */
  isRateLimited({ storedName: name, rateLimits }: ActionType, params: Params, now: number): boolean {
    if (rateLimits.length === 0) return false
    const sums = rateLimits.find((limit) => limit.sums)?.sums
    const earlier = this.#recent
      .filter(([, action]) => action === name)
      .map(([time, , given]) => [time, sums ? { ...given, [sums]: given[AMOUNT] ?? 0 } : given] as const)
    return rateLimits.some((limit) => wouldExceed(limit, earlier, params, now))
  }

  /** Takes over the history of someone who has turned out to be the same person, with their actions up to `before`. */
  absorb(other: ActionHistory, before = Infinity): this {
    const times = [...Object.entries(this.issued), ...Object.entries(other.issued)]
    this.issued = Object.fromEntries(times.sort(([, a], [, b]) => a - b))
    this.#recent = [...this.#recent, ...other.#recent.filter(([time]) => time < before)].sort(
      ([a], [b]) => a - b,
    )
    return this
  }

  record(ruleId: string, { storedName: name, rateLimits }: ActionType, params: Params, now: number): void {
    // A rule may have an id such as `constructor`, which every object inherits.
    const last = Object.hasOwn(this.issued, ruleId) ? (this.issued[ruleId] as number) : now
    this.issued = { ...this.issued, [ruleId]: Math.max(now, last) }
    const counted: Params = {}
    let longest = 0
    for (const { param, sums, windowMs } of rateLimits) {
      if (sums) counted[AMOUNT] = params[sums] ?? 0
      else if (param) counted[param] = params[param] ?? null
      longest = Math.max(longest, windowMs)
    }
    const all: RecentAction[] = [...this.#recent, [now, name, counted]]
    let later = all.filter(([, action]) => action === name).length
    this.#recent = all.filter(
      ([time, action]) => action !== name || later-- <= ALWAYS_KEPT || now - time < longest,
    )
  }
}
