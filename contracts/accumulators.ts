import { divide } from '../policy/arithmetic.ts'
import { type Exact, exact } from '../policy/numbers.ts'
import { decode, encode, type Known, NUMBER } from '../policy/types.ts'
import { toUtf8 } from '../protocols/bytes.ts'
import { idOfBytes, type Json } from '../protocols/canonical.ts'
import type { Aggregate } from './definitions.ts'

/** The most values that `distinct()`, or a windowed `minimum()` or `maximum()`, keeps for one subject. */
export const MAX_KEPT_VALUES = 1000

/** The running state of an aggregate. Events may come in any order of time. */
export interface Accumulator {
  add(value: Known, time: number): void
  /** Takes back a value that has left the window. Those that lack it have `expire`, or no window. */
  remove?(value: Known): void
  /** Forgets all that happened up to `edge`. */
  expire?(edge: number): void
  read(): Json
  /** Never null. */
  save(): Json
}

/** Floats are summed in fixed point, so that taking an expired event away undoes adding it exactly. */
const DECIMALS = 9
const ONE = 10n ** BigInt(DECIMALS)

function fixedPoint(value: Exact): bigint {
  if (typeof value === 'bigint' || Number.isInteger(value)) return BigInt(value) * ONE
  return BigInt(value.toFixed(DECIMALS).replace('.', ''))
}

class Count implements Accumulator {
  constructor(private count: number = 0) {}

  add(): void {
    this.count++
  }

  remove(): void {
    this.count--
  }

  read(): Json {
    return this.count
  }

  save(): Json {
    return this.count
  }
}

class Total implements Accumulator {
  #sum: bigint
  #count: number

  constructor(
    private readonly aggregate: Aggregate,
    [sum, count]: [string, number] = ['0', 0],
  ) {
    this.#sum = BigInt(sum)
    this.#count = count
  }

  add(value: Known): void {
    this.#sum += this.#scaled(value as Exact)
    this.#count++
  }

  remove(value: Known): void {
    this.#sum -= this.#scaled(value as Exact)
    this.#count--
  }

  read(): Json {
    const { hasFloats, kind } = this.aggregate
    const sum = hasFloats
      ? (decode(NUMBER, Number(`${this.#sum}e-${DECIMALS}`)) as Exact | undefined)
      : exact(this.#sum)
    return encode(NUMBER, kind === 'sum' || sum === undefined ? sum : divide(sum, this.#count))
  }

  save(): Json {
    return [`${this.#sum}`, this.#count]
  }

  #scaled(value: Exact): bigint {
    return this.aggregate.hasFloats ? fixedPoint(value) : BigInt(value)
  }
}

type Entry = [time: number, value: Json]
type Kept = [entries: Entry[], lostUntil: number | null]

/**
 * Keeps, oldest first, the values that can still matter. Past the limit the oldest is dropped, and the
 * result is unknown for as long as that one would have been in the window.
 */
abstract class Candidates implements Accumulator {
  protected entries: Entry[]
  #lostUntil: number | null

  constructor(
    protected readonly aggregate: Aggregate,
    [entries, lostUntil]: Kept = [[], null],
  ) {
    this.entries = entries
    this.#lostUntil = lostUntil
  }

  /** Whether the first value makes the second irrelevant, given that it stays at least as long. */
  protected abstract covers(value: Json, other: Json): boolean
  protected abstract stored(value: Known): Json
  protected abstract result(): Json

  add(known: Known, emittedAt: number): void {
    const value = this.stored(known)
    const time = this.aggregate.windowMs === undefined ? 0 : emittedAt
    if (this.#lostUntil !== null && time <= this.#lostUntil) return
    if (this.entries.some(([at, other]) => at >= time && this.covers(other, value))) return
    this.entries = this.entries.filter(([at, other]) => at > time || !this.covers(value, other))
    this.entries.splice(this.entries.findLastIndex(([at]) => at <= time) + 1, 0, [time, value])
    if (this.entries.length <= MAX_KEPT_VALUES) return
    const [lost] = this.entries[0] as Entry
    this.expire(lost)
    this.#lostUntil = lost
  }

  expire(edge: number): void {
    if (this.entries[0] && this.entries[0][0] <= edge) this.entries = this.entries.filter(([at]) => at > edge)
    if (this.#lostUntil !== null && this.#lostUntil <= edge) this.#lostUntil = null
  }

  read(): Json {
    return this.#lostUntil === null ? this.result() : null
  }

  save(): Json {
    return [this.entries, this.#lostUntil]
  }
}

class Extreme extends Candidates {
  protected covers(value: Json, other: Json): boolean {
    const [a, b] = [decode(NUMBER, value) as Exact, decode(NUMBER, other) as Exact]
    return this.aggregate.kind === 'maximum' ? a >= b : a <= b
  }

  protected stored(value: Known): Json {
    return encode(NUMBER, value)
  }

  protected result(): Json {
    return this.entries[0]?.[1] ?? null
  }
}

/** A short text that is equal for equal values. */
export function distinctKey(value: Known): string {
  const text = String(value)
  return text.length < 32 ? text : idOfBytes(toUtf8(text)).slice(3, 35)
}

class Distinct extends Candidates {
  protected covers(value: Json, other: Json): boolean {
    return value === other
  }

  protected stored(value: Known): Json {
    return distinctKey(value)
  }

  protected result(): Json {
    return this.entries.length
  }
}

/** Of two events at one time, the one that arrives later is the later. */
class Setting implements Accumulator {
  constructor(
    private readonly aggregate: Aggregate,
    private held: Entry | [] = [],
  ) {}

  add(value: Known, time: number): void {
    const [since] = this.held
    if (since === undefined || time >= since === (this.aggregate.kind === 'latest'))
      this.held = [time, value as Json]
  }

  read(): Json {
    return this.held[1] ?? null
  }

  save(): Json {
    return this.held
  }
}

/** A new accumulator, or the one that saved `stored`. */
export function accumulatorOf(aggregate: Aggregate, stored?: Json): Accumulator {
  switch (aggregate.kind) {
    case 'count':
      return new Count(stored as number | undefined)
    case 'sum':
    case 'average':
      return new Total(aggregate, stored as [string, number] | undefined)
    case 'minimum':
    case 'maximum':
      return new Extreme(aggregate, stored as Kept | undefined)
    case 'distinct':
      return new Distinct(aggregate, stored as Kept | undefined)
    default:
      return new Setting(aggregate, stored as Entry | undefined)
  }
}
