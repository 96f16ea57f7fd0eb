import type { Json } from '../protocols/canonical.ts'

/** All that a decision may depend on. It is plain JSON, so that a stored one replays exactly. */
export interface Snapshot {
  /** Milliseconds since the Unix epoch, as are the other times here. */
  now: number
  event: { type: string; emitted_at: number; fields: Record<string, Json> }
  /** By metric key, such as `purchase_count@v1`. Null or absent means unknown. */
  features: Record<string, Json>
  consent: Record<string, boolean>
  /** When each rule last issued a decision for this subject. */
  issued: Record<string, number>
}
