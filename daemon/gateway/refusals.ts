import type { RefusalCount } from '../../protocols/telemetry/gateway.ts'
import { type Clock, DAY } from '../../protocols/time.ts'

/** Stands for the names that are not kept. */
export const OTHER = '(other)'
export const MAX_NAMES_A_DAY = 1000
/** A request or a batch has at most about this many counts. */
const MAX_COUNTS = 200

/** What a programmer would write as a name. An address, a sentence, a URL and a long number do not fit. */
const PLAIN_NAME = /^(?!.*\d(?:[ .:/-]?\d){3})(?!.*:\/)[\p{L}_$][\p{L}\p{N} _$.:/-]{0,63}$/u

/** Decides which of the senders' names may be counted. Even a key can be personal data, and anyone can make them up. */
export class NameFilter {
  #day = 0
  #seen = { secret: new Set<string>(), public: new Set<string>() }

  constructor(private readonly clock: Clock) {}

  /** `path` comes from the contract, and leads to the object that has the key `name`. */
  countable(name: string, isPublic: boolean, path = ''): string {
    const day = Math.floor(this.clock() / DAY)
    if (day !== this.#day) [this.#day, this.#seen] = [day, { secret: new Set(), public: new Set() }]
    const [seen, prefix] = [this.#seen[isPublic ? 'public' : 'secret'], path && `${path}.`]
    if (!seen.has(prefix + name) && (seen.size >= MAX_NAMES_A_DAY || !PLAIN_NAME.test(name)))
      return prefix + OTHER
    seen.add(prefix + name)
    return prefix + name
  }
}

/** Counts what was refused or dropped, by reason, event type and detail. */
export class RefusalCounter {
  readonly #counts = new Map<string, RefusalCount>()

  get counts(): RefusalCount[] {
    return [...this.#counts.values()]
  }

  add(reason: string, event_type: string, detail: string, isPublic: boolean, count = 1): void {
    const text = detail.slice(0, 200).replace(/[\p{Cc}\p{Cs}]/gu, ' ')
    this.merge({ ...(isPublic && { is_public: true }), event_type, reason, detail: text, count })
  }

  merge(given: RefusalCount): void {
    const key = `${given.is_public} ${given.reason} ${given.event_type} ${given.detail}`
    const known = this.#counts.get(key)
    if (known) known.count += given.count
    else if (this.#counts.size < MAX_COUNTS || given.detail === OTHER) this.#counts.set(key, { ...given })
    else this.merge({ ...given, detail: OTHER })
  }
}
