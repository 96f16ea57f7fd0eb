import type { Purpose } from '../../contracts/purposes.ts'

interface Standing {
  /** Since when consent has held without a break. Absent while it does not. */
  granted_at?: number
  latest_grant?: number
  revoked_at?: number
}

/** A grant that gives no time counts as older than everything, so importing it again undoes nothing. */
export const TIMELESS = Number.MIN_SAFE_INTEGER

/** One person's consent to each purpose. */
export class Consent {
  readonly #standings: Map<string, Standing>

  constructor(stored: string) {
    this.#standings = new Map(JSON.parse(stored))
  }

  static readonly NONE = '[]'

  serialise(): string {
    return JSON.stringify([...this.#standings])
  }

  /** The purposes that the person has ever answered for. */
  get purposes(): string[] {
    return [...this.#standings.keys()]
  }

  /** Whether consent holds now, and already held at `time`. */
  holds({ name, defaultGranted }: Purpose, time: number = Infinity): boolean {
    const standing = this.#standings.get(name)
    if (defaultGranted && standing?.revoked_at === undefined) return true
    return standing?.granted_at !== undefined && standing.granted_at <= time
  }

  grantedAt(purpose: string): number | undefined {
    const time = this.#standings.get(purpose)?.granted_at
    return time === TIMELESS ? undefined : time
  }

  revokedAt(purpose: string): number | undefined {
    return this.#standings.get(purpose)?.revoked_at
  }

  /** Only a grant that is later than a revocation undoes it. Returns whether anything changed. */
  grant(purpose: string, time: number): boolean {
    const { granted_at = Infinity, latest_grant = -Infinity, revoked_at } = this.#standings.get(purpose) ?? {}
    if ((revoked_at !== undefined && time <= revoked_at) || (granted_at <= time && time <= latest_grant))
      return false
    this.#standings.set(purpose, {
      granted_at: Math.min(granted_at, time),
      latest_grant: Math.max(latest_grant, time),
      revoked_at,
    })
    return true
  }

  /** Applies whatever its clock said, and outdates every grant so far, also one from a fast clock. */
  revoke(purpose: string, time: number): void {
    const { latest_grant = time, revoked_at = time } = this.#standings.get(purpose) ?? {}
    this.#standings.set(purpose, { revoked_at: Math.max(time, latest_grant, revoked_at) })
  }
}
