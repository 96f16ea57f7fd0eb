import type { ActionType, RateLimit } from '../../contracts/actions.ts'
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

  isRateLimited({ storedName: name, rateLimits }: ActionType, params: Params, now: number): boolean {
    const counted = ({ windowMs, param }: RateLimit): Issue[] =>
      this.#recent.filter(
        ([time, action, earlier]) =>
          action === name && now - time < windowMs && (!param || earlier[param] === (params[param] ?? null)),
      )
    return rateLimits.some((limit) => counted(limit).length >= limit.count)
  }

  record(ruleId: string, { storedName: name, rateLimits }: ActionType, params: Params, now: number): void {
    this.issued = { ...this.issued, [ruleId]: now }
    const counted = Object.fromEntries(
      rateLimits.flatMap(({ param }) => (param ? [[param, params[param] ?? null]] : [])),
    )
    const longest = Math.max(0, ...rateLimits.map(({ windowMs }) => windowMs))
    const own: Issue[] = [...this.#recent.filter(([, action]) => action === name), [now, name, counted]]
    this.#recent = [
      ...this.#recent.filter(([, action]) => action !== name),
      ...own.filter(([time], index) => now - time < longest || own.length - index <= ALWAYS_KEPT),
    ]
  }
}
