import * as z from 'zod'
import { Id } from './canonical.ts'
import { formatVersion } from './parse.ts'

/** The most that a bundle's artifacts may weigh together, its manifest included. */
export const MAX_BUNDLE_BYTES = 2 * 1024 * 1024
export const MAX_BUNDLE_ARTIFACTS = 2048

const Ids = z.array(Id).max(MAX_BUNDLE_ARTIFACTS - 5)

/** What a pointer names: the ids of a bundle's documents. Its own id is the bundle's. */
export const Manifest = z.strictObject({
  type: z.literal('bundle'),
  version: formatVersion(1),
  telemetry: Id,
  action: Id,
  semantic: Id,
  purposes: Id,
  /** Sorted, so that the names and order of files do not change the bundle's id. */
  rules: Ids,
  /** These are sorted too, and left out when there are none. */
  patterns: Ids.optional(),
  migrations: Ids.optional(),
  templates: Ids.optional(),
  guardrails: Ids.optional(),
  /** With the feature flags and the holdout. */
  experiments: Ids.optional(),
  /** Their definitions, and what was trained for them. */
  models: Ids.optional(),
})
export type Manifest = z.infer<typeof Manifest>

/** Canonical JSON documents by their id. */
export type Artifacts = ReadonlyMap<Id, Uint8Array>

export function partsOf(manifest: Manifest): Id[] {
  const { telemetry, action, semantic, purposes, rules } = manifest
  const { patterns = [], migrations = [], templates = [], guardrails = [] } = manifest
  return [
    telemetry,
    action,
    semantic,
    purposes,
    ...rules,
    ...patterns,
    ...migrations,
    ...templates,
    ...guardrails,
    ...(manifest.experiments ?? []),
    ...(manifest.models ?? []),
  ]
}
