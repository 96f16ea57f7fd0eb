import type { Purpose } from '../../contracts/purposes.ts'

/**
 * `grantedAt` is since when consent has held without a break, and null while it does not. The generated SQL
 * views read this form too.
 */
type Standing = [
  purpose: string,
  grantedAt: number | null,
  latestGrant: number | null,
  revokedAt: number | null,
]

/** A grant that gives no time counts as older than everything, so importing it again undoes nothing. */
export const TIMELESS = Number.MIN_SAFE_INTEGER

/** One person's consent to each purpose. It is read for every event, so it is kept as it is stored. */
export class Consent {
  readonly #standings: Standing[]

  constructor(stored: string) {
    this.#standings = JSON.parse(stored)
  }

  static readonly NONE = '[]'

  serialise(): string {
    return JSON.stringify(this.#standings)
  }

  /** The purposes that the person has ever answered for. */
  get purposes(): string[] {
    return this.#standings.map(([purpose]) => purpose)
  }

  /** Whether consent holds now, and already held at `time`. */
  holds({ name, defaultGranted }: Purpose, time: number = Infinity): boolean {
    const [, grantedAt, , revokedAt] = this.#of(name)
    return (defaultGranted && revokedAt === null) || (grantedAt !== null && grantedAt <= time)
  }

  grantedAt(purpose: string): number | undefined {
    const [, time] = this.#of(purpose)
    return time === null || time === TIMELESS ? undefined : time
  }

  revokedAt(purpose: string): number | undefined {
    return this.#of(purpose)[3] ?? undefined
  }

  /** Only a grant that is later than a revocation undoes it. Returns whether anything changed. */
  grant(purpose: string, time: number): boolean {
    const [, since, latest, revokedAt] = this.#of(purpose)
    const [grantedAt, latestGrant] = [Math.min(since ?? time, time), Math.max(latest ?? time, time)]
    if ((revokedAt !== null && time <= revokedAt) || (grantedAt === since && latestGrant === latest))
      return false
    this.#set([purpose, grantedAt, latestGrant, revokedAt])
    return true
  }

  /** Applies whatever its clock said, and outdates every grant so far, also one from a fast clock. */
  revoke(purpose: string, time: number): void {
    const [, , latestGrant, revokedAt] = this.#of(purpose)
    this.#set([purpose, null, null, Math.max(time, latestGrant ?? time, revokedAt ?? time)])
  }

  #of(purpose: string): Standing {
    return this.#standings.find((standing) => standing[0] === purpose) ?? [purpose, null, null, null]
  }

  #set(standing: Standing): void {
    const index = this.#standings.findIndex(([purpose]) => purpose === standing[0])
    this.#standings[index < 0 ? this.#standings.length : index] = standing
  }
}
