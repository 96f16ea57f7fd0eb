import * as z from 'zod'
import { Catalog } from '../../policy/catalog.ts'
import { type Exact, integerFromJson } from '../../policy/numbers.ts'
import { isMapping, type ParsedKeys, type SourceNode } from '../documents/source-node.ts'
import { FreeText, Name } from '../documents/value-schemas.ts'
import { type Renamed, renamed } from '../evolution/aliases.ts'
import { parseFieldType } from './field-types.ts'
import type { FieldLimits, FieldType } from './scalar-types.ts'

/** An event's field or an action's parameter. */
export interface Field extends Renamed {
  type: FieldType
  /** The type as it was written: `list<u32>`. */
  typeText: string
  description: string | undefined
  unit: string | undefined
  required: boolean
  pii: boolean
  limits: FieldLimits
}

const Bound = z
  .unknown()
  .transform((value) =>
    typeof value === 'number' && !Number.isInteger(value) ? value : integerFromJson(value),
  )
  .pipe(z.custom<Exact>((value) => value !== undefined, 'expected a number, in quotes only from 2^53 up'))

const PARAMETER = {
  type: z.string(),
  required: z.boolean().default(false),
  min: Bound.optional(),
  max: Bound.optional(),
  max_length: z.int().positive().optional(),
  description: FreeText,
  unit: FreeText,
}

/** `pii` has no default, because whoever adds a field must say whether it is personal. */
const FIELD = {
  ...PARAMETER,
  pii: z.boolean(),
  aliases: z.array(Name).optional(),
  from: z.string().optional(),
}

/** Reads a mapping of field declarations. `subject_id` is left out of the result, because central supplies it. */
export function readFields(node: SourceNode, noun: 'field' | 'parameter'): Catalog<Field> {
  const fields = new Catalog<Field>(noun)
  if (node.value !== undefined && !isMapping(node.value)) fields.markIncomplete()
  for (const [name, entry] of node.entries(Name).sort(([a], [b]) => (a < b ? -1 : 1))) {
    const field = entry.ifValid(() =>
      readField(name, entry, entry.read(noun === 'field' ? FIELD : PARAMETER)),
    )
    if (name !== 'subject_id') fields.define(name, field)
    else if (field && entry.at('type').value !== 'subject') {
      entry.at('type').report('invalid_type', 'subject_id is supplied by Pulse, and has the type "subject"')
    }
  }
  return fields
}

function readField(name: string, node: SourceNode, declared: ParsedKeys<typeof FIELD>): Field | undefined {
  const { type: text, required = false, pii = false, min, max, max_length } = declared
  if (text === undefined) return undefined
  const limits = { min, max, max_length }
  const type = parseFieldType(text, limits, node.at('type').report)
  if (!type) return undefined

  const applies = { min: type.number, max: type.number, max_length: type.hasLength }
  for (const key of ['min', 'max', 'max_length'] as const) {
    if (limits[key] === undefined || applies[key]) continue
    node.at(key).reportAt('key')('invalid_limit', `"${key}" does not apply to ${text}`)
  }
  if (type.number && type.number.min > type.number.max) {
    node.report('invalid_limit', `no ${text} lies within these limits`)
  }
  if (required && type.normalize(null) === null) {
    node.at('required').report('invalid_type', `${text} cannot be required`)
  }
  const { aliases, description, unit } = declared
  return { ...renamed(name, aliases), type, typeText: text, description, unit, required, pii, limits }
}
