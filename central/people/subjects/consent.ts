import type { Purpose } from '../../../contracts/privacy/purposes.ts'

/**
 * The stored consent to one purpose, which the generated SQL views read too. `grantedAt` is the time since
 * which consent has held without a break, and null while it does not hold. The stated times exist only
 * after a change that a fast clock dated, and are what that clock said. They keep that clock's changes in
 * order, whichever of them central has corrected and whenever they arrive. `revocationMadeAt` exists only if the
 * latest revocation was made before `revokedAt`.
 */
type PurposeConsent = [
  purpose: string,
  grantedAt: number | null,
  latestGrant: number | null,
  revokedAt: number | null,
  statedGrant?: number | null,
  statedRevocation?: number | null,
  revocationMadeAt?: number | null,
]

/** A grant's time as its sender gave it. */
export interface StatedTime {
  time: number
  /** Central's time, if the sender's clock has been found to agree with it. */
  verifiedAt?: number | undefined
  /** When a relay took the grant, if it waited there. */
  queuedAt?: number | undefined
}

/**
 * Returns the latest of the stated times if it is later than `of`, the same moment by central's clock, and
 * otherwise null.
 */
function ahead(of: number, ...stated: (number | null | undefined)[]): number | null {
  const latest = Math.max(...stated.map((time) => time ?? of))
  return latest > of ? latest : null
}

/** A grant that gives no time counts as older than everything, so importing it again undoes nothing. */
export const TIMELESS = Number.MIN_SAFE_INTEGER

/** One person's consent to each purpose. It is read for every event, so it is kept in its stored form. */
export class Consent {
  readonly #entries: PurposeConsent[]

  constructor(stored: string) {
    this.#entries = JSON.parse(stored)
  }

  static readonly NONE = '[]'

  serialise(): string {
    return JSON.stringify(this.#entries)
  }

  /** The purposes for which the person has ever given an answer. */
  get purposes(): string[] {
    return this.#entries.map(([purpose]) => purpose)
  }

  /** Whether consent holds now, and already held at `time`. `stated` is that time by the sender's clock. */
  holds({ name, defaultGranted }: Purpose, time: number = Infinity, stated: number = time): boolean {
    const [, grantedAt, latestGrant, revokedAt, statedGrant] = this.#of(name)
    if (defaultGranted && revokedAt === null) return true
    return grantedAt !== null && (grantedAt <= time || (statedGrant ?? latestGrant ?? grantedAt) <= stated)
  }

  grantedAt(purpose: string): number | undefined {
    const [, time] = this.#of(purpose)
    return time === null || time === TIMELESS ? undefined : time
  }

  revokedAt(purpose: string): number | undefined {
    return this.#of(purpose)[3] ?? undefined
  }

  /**
   * Whether a revocation overrides a grant at this time. Only a grant that is later than a revocation undoes
   * it.
   */
  isOutdated(purpose: string, time: number, stated: StatedTime = { time }): boolean {
    const [, , , revokedAt, , statedRevocation, madeAt] = this.#of(purpose)
    if (revokedAt === null) return false
    // A grant that a relay already held when the revocation was made is the older one, whatever its clock said.
    if ((stated.queuedAt ?? Infinity) < (madeAt ?? revokedAt)) return true
    if (!statedRevocation) return time <= revokedAt
    // A wrong clock must not keep the person from consenting again, and a correct clock has not yet reached
    // the time that it stated.
    const isFromRightClock = (stated.verifiedAt ?? Infinity) < statedRevocation
    return isFromRightClock ? time <= revokedAt : stated.time <= statedRevocation
  }

  /** Applies a grant, and returns whether anything changed. */
  grant(purpose: string, given: number, stated: StatedTime = { time: given }): boolean {
    const [, since, latest, revokedAt, statedGrant, statedRevocation, madeAt] = this.#of(purpose)
    if (this.isOutdated(purpose, given, stated) || stated.time === statedGrant) return false
    const time = revokedAt === null ? given : Math.max(given, revokedAt + 1)
    const [grantedAt, latestGrant] = [Math.min(since ?? time, time), Math.max(latest ?? time, time)]
    if (grantedAt === since && latestGrant === latest) return false
    const latestStated = ahead(latestGrant, statedGrant, stated.time)
    this.#set([purpose, grantedAt, latestGrant, revokedAt, latestStated, statedRevocation, madeAt])
    return true
  }

  /**
   * Applies a revocation whatever its time is. It overrides every grant so far, including one from a fast
   * clock.
   */
  revoke(purpose: string, time: number, stated: number = time, madeAt: number = time): void {
    const [, , latestGrant, before, statedGrant, statedRevocation, madeBefore] = this.#of(purpose)
    const revokedAt = Math.max(time, latestGrant ?? time, before ?? time)
    const latestStated = ahead(revokedAt, stated, statedGrant, statedRevocation)
    const latestMade = Math.max(madeAt, madeBefore ?? before ?? madeAt)
    this.#set([
      purpose,
      null,
      null,
      revokedAt,
      null,
      latestStated,
      latestMade < revokedAt ? latestMade : null,
    ])
  }

  /** The purposes that the person has revoked and not granted since, each with the time of the revocation. */
  get refusals(): { purpose: string; time: number }[] {
    return this.#entries.flatMap(([purpose, grantedAt, , time]) =>
      grantedAt === null && time !== null ? { purpose, time } : [],
    )
  }

  /** Applies a refusal that was given under another id, unless a later answer stands. Returns whether it did. */
  inherit(purpose: string, time: number): boolean {
    const [, , latestGrant, revokedAt] = this.#of(purpose)
    if ((latestGrant ?? -Infinity) > time || (latestGrant === null && (revokedAt ?? -Infinity) >= time))
      return false
    this.revoke(purpose, time)
    return true
  }

  #of(purpose: string): PurposeConsent {
    return this.#entries.find((entry) => entry[0] === purpose) ?? [purpose, null, null, null]
  }

  #set(entry: PurposeConsent): void {
    if (!entry[6]) entry.length = entry[4] || entry[5] ? 6 : 4
    const index = this.#entries.findIndex(([purpose]) => purpose === entry[0])
    this.#entries[index < 0 ? this.#entries.length : index] = entry
  }
}
