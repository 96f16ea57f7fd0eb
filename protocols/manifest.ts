import * as z from 'zod/mini'
import { Id } from './canonical.ts'
import { formatVersion } from './parse.ts'

/** The largest total size of a bundle's artifacts, including its manifest. */
export const MAX_BUNDLE_BYTES = 2 * 1024 * 1024
export const MAX_BUNDLE_ARTIFACTS = 2048

const Ids = z.array(Id).check(z.maxLength(MAX_BUNDLE_ARTIFACTS - 5))

/** The ids of a bundle's documents. The manifest's own id is the bundle's id, which a pointer names. */
export const Manifest = z.strictObject({
  type: z.literal('bundle'),
  version: formatVersion(1),
  telemetry: Id,
  action: Id,
  semantic: Id,
  purposes: Id,
  /** The ids are sorted, so that the names and order of files do not change the bundle's id. */
  rules: Ids,
  /** These are sorted too, and left out when there are none. */
  patterns: z.optional(Ids),
  migrations: z.optional(Ids),
  templates: z.optional(Ids),
  guardrails: z.optional(Ids),
  /** The experiments, together with the feature flags and the holdout. */
  experiments: z.optional(Ids),
  /** The models' definitions and their trained parameters. */
  models: z.optional(Ids),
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
