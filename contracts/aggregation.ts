import { integerFromJson, integerToJson } from '../policy/numbers.ts'
import type { Json } from '../protocols/canonical.ts'

/** Floats are summed in fixed point, so that taking an expired event away undoes adding it exactly. */
const DECIMALS = 9
const ONE = 10n ** BigInt(DECIMALS)

/** What one event type adds to a metric: 1, or the value of a field. */
export interface Summand {
  event: string
  /** `unitMs` is that of a duration, which is summed in its own unit. */
  field?: { name: string; kind: 'integer' | 'float'; unitMs: number | undefined }
}

export interface Aggregation {
  /** What an event adds to the total, or `undefined` if it does not count. */
  contribution(eventType: string, fields: Record<string, Json>): bigint | undefined
  /** The value that rules see for a total. */
  read(total: bigint): Json
}

function fixedPoint(value: unknown): bigint | undefined {
  if (typeof value !== 'number' || !Number.isFinite(value)) return undefined
  // From 1e21 up `toFixed` writes an exponent, but there every double is an integer.
  return Number.isInteger(value) ? BigInt(value) * ONE : BigInt(value.toFixed(DECIMALS).replace('.', ''))
}

export function aggregationOf(summands: readonly Summand[]): Aggregation {
  const byEvent = new Map(summands.map((summand) => [summand.event, summand]))
  const isFixedPoint = summands.some(({ field }) => field?.kind === 'float')
  const scale = isFixedPoint ? ONE : 1n
  return {
    contribution(eventType, fields) {
      const summand = byEvent.get(eventType)
      if (!summand?.field) return summand && 1n
      const value = fields[summand.field.name]
      if (summand.field.kind === 'float') return fixedPoint(value)
      const integer = integerFromJson(value)
      return integer === undefined ? undefined : BigInt(integer) * scale
    },
    read(total) {
      if (!isFixedPoint) return integerToJson(total)
      const value = Number(`${total}e-${DECIMALS}`)
      return Number.isFinite(value) ? value : null
    },
  }
}
