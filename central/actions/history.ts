import type { ActionType } from '../../contracts/actions.ts'
import { wouldPass } from '../../policy/limits.ts'
import type { Json } from '../../protocols/canonical.ts'

type Params = Record<string, Json>
type Issue = [time: number, action: string, params: Params]

/** The most recent issues of an action that are kept even if no limit counts them, for a limit added later. */
const ALWAYS_KEPT = 8

/** When a subject last got a decision from each rule, and its recent actions. */
export class ActionHistory {
  /** By rule id. It is replaced and never changed, because snapshots keep it. */
  issued: Record<string, number>
  #recent: Issue[]

  constructor(stored: string | undefined) {
    ;[this.issued, this.#recent] = stored ? JSON.parse(stored) : [{}, []]
  }

  serialise(): string {
    return JSON.stringify([this.issued, this.#recent])
  }

  /** Whether a decision would pass one of the action's caps, or its budget. */
  isRateLimited({ name, rateLimits }: ActionType, params: Params, now: number): boolean {
    if (rateLimits.length === 0) return false
    const earlier = this.#recent.flatMap(([time, action, given]) =>
      action === name ? [[time, given] as const] : [],
    )
    return rateLimits.some((limit) => wouldPass(limit, earlier, params, now))
  }

  record(ruleId: string, { name, rateLimits }: ActionType, params: Params, now: number): void {
    this.issued = { ...this.issued, [ruleId]: now }
    const counted = Object.fromEntries(
      rateLimits.flatMap(({ param, sums }) => param ?? sums ?? []).map((key) => [key, params[key] ?? null]),
    )
    const longest = Math.max(0, ...rateLimits.map(({ windowMs }) => windowMs))
    const own: Issue[] = [...this.#recent.filter(([, action]) => action === name), [now, name, counted]]
    this.#recent = [
      ...this.#recent.filter(([, action]) => action !== name),
      ...own.filter(([time], index) => now - time < longest || own.length - index <= ALWAYS_KEPT),
    ]
  }
}
