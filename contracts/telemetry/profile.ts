import * as z from 'zod'
import { Catalog } from '../../policy/catalog.ts'
import { MAX_PROFILE_VALUES } from '../../protocols/telemetry/batch.ts'
import type { SourceNode } from '../documents/source-node.ts'
import { FreeText, Name } from '../documents/value-schemas.ts'
import type { Purpose } from '../privacy/purposes.ts'
import { parseFieldType } from './field-types.ts'
import type { FieldType } from './scalar-types.ts'

/** A personal value that a message needs, such as a first name. Only identity mapping stores it. */
export interface ProfileField {
  name: string
  type: FieldType
  /** The type as it was written. */
  typeText: string
  /** The value is stored and printed only while consent to this purpose holds. */
  purpose: string
  description: string | undefined
}

export const [USUAL_PROFILE_LENGTH, MAX_PROFILE_LENGTH] = [256, 2048]

const PROFILE_FIELD = {
  type: z.string(),
  purpose: z.string(),
  from: z.string().optional(),
  max_length: z.int().positive().max(MAX_PROFILE_LENGTH).optional(),
  pii: z.literal(true, 'a profile value is always personal; remove this').optional(),
  description: FreeText,
}

/** Reads the telemetry contract's `profile`. */
export function readProfile(node: SourceNode, purposes: Catalog<Purpose>): Catalog<ProfileField> {
  const profile = new Catalog<ProfileField>('profile value')
  const entries = node.entries(Name)
  if (entries.length > MAX_PROFILE_VALUES)
    node.reportAt('key')('limit', `a profile has at most ${MAX_PROFILE_VALUES} values`)
  for (const [name, entry] of entries)
    profile.define(
      name,
      entry.ifValid(() => readProfileField(name, entry, purposes)),
    )
  return profile
}

function readProfileField(
  name: string,
  node: SourceNode,
  purposes: Catalog<Purpose>,
): ProfileField | undefined {
  const { type: typeText, max_length, description } = node.read(PROFILE_FIELD)
  const purpose = node.at('purpose').resolve(purposes)?.name
  if (typeText === undefined) return undefined
  const { report } = node.at('type')
  const type = parseFieldType(typeText, { max_length: max_length ?? USUAL_PROFILE_LENGTH }, report)
  if (type?.element) report('invalid_type', 'a profile value is a single value, and not a list or a map')
  else if (/\bbytes\(/.test(typeText)) report('invalid_type', 'a message cannot print bytes; use string')
  else if (type && max_length !== undefined && !type.hasLength)
    node.at('max_length').reportAt('key')('invalid_limit', `"max_length" does not apply to ${typeText}`)
  return type && purpose ? { name, type, typeText, purpose, description } : undefined
}
