import * as z from 'zod'
import { blocks, code, prose, table } from './markdown.ts'

type Schema = z.core.JSONSchema.JSONSchema
type Comments = Map<string, string>

/** A mapping with no more keys than this is written in one cell, unless they have comments. */
const INLINE_KEYS = 3

/** The comment above each key of a config template, by its dotted path. A key may itself be commented out. */
function commentsOf(template: string): Comments {
  const comments: Comments = new Map()
  const path: string[] = []
  let above: string[] = []
  for (const line of template.split('\n')) {
    const [, before, after, key] = /^( *)(?:# ( *))?([a-z_]+):(?: |$)/.exec(line) ?? []
    if (key) {
      path.splice(`${before}${after ?? ''}`.length / 2, Infinity, key)
      if (above.length > 0) comments.set(path.join('.'), above.join(' '))
    }
    const [, comment] = /^ *# (.*)/.exec(line) ?? []
    above = comment && !key ? [...above, comment] : []
  }
  return comments
}

const propertiesOf = (schema: Schema): [string, Schema][] =>
  Object.entries(schema.properties ?? {}) as [string, Schema][]

function rangeOf({ minimum, exclusiveMinimum, maximum }: Schema): string {
  // Zod bounds every integer by the safe ones, which tells a reader nothing.
  const [least, most] = [minimum, maximum].map((bound) =>
    Math.abs(bound ?? Infinity) < Number.MAX_SAFE_INTEGER ? bound : undefined,
  )
  const from = least === undefined ? '' : ` from ${least}`
  const above = exclusiveMinimum === undefined ? '' : ` above ${exclusiveMinimum}`
  return `${from}${above}${most === undefined ? '' : `, at most ${most}`}`
}

function valuesOf(schema: Schema): string {
  const choices = schema.const === undefined ? schema.enum : [schema.const]
  if (choices) return choices.map((choice) => code(`${choice}`)).join(', ')
  if (schema.anyOf) return [...new Set(schema.anyOf.map(valuesOf))].join(' or ')
  if (schema.properties) return code(`{${Object.keys(schema.properties).join(', ')}}`)
  switch (schema.type) {
    case 'integer':
    case 'number':
      return `${schema.type}${rangeOf(schema)}`
    case 'boolean':
      return '`true`, `false`'
    case 'array':
      return schema.maxItems ? `list of up to ${schema.maxItems}` : 'list'
    case 'object':
      return 'mapping'
    default:
      return 'text'
  }
}

function defaultOf({ default: value }: Schema, isRequired: boolean): string {
  if (value === undefined) return isRequired ? 'required' : ''
  if (typeof value !== 'object') return code(`${value}`)
  return Array.isArray(value) && value.length > 0 ? code(`[${value.join(', ')}]`) : ''
}

/** The forms that the entries of a mapping may take, told apart by their `type`. */
const variantsOf = ({ additionalProperties: entry }: Schema): Schema[] =>
  (typeof entry === 'object' && entry.oneOf) || []

function describe(schema: Schema, path: string[], comments: Comments): string {
  const commentOn = (...keys: string[]): string => prose(comments.get([...path, ...keys].join('.')) ?? '')
  const isSection = ([key, child]: [string, Schema]): boolean =>
    variantsOf(child).length > 0 ||
    propertiesOf(child).length > INLINE_KEYS ||
    propertiesOf(child).some(([name]) => commentOn(key, name))
  const settings = propertiesOf(schema).filter((entry) => !isSection(entry))
  // Where no key has a comment, that of the section names the page that explains them.
  const columns = settings.some(([key]) => commentOn(key)) ? 4 : 3
  const rows = settings.map(([key, child]) => [
    code(key),
    valuesOf(child),
    defaultOf(child, schema.required?.includes(key) ?? false),
    commentOn(key),
  ])
  return blocks(
    table(
      ['setting', 'takes', 'default', 'meaning'].slice(0, columns),
      rows.map((row) => row.slice(0, columns)),
    ),
    ...variantsOf(schema).map((variant) => describe(variant, [...path, '*'], comments)),
    ...propertiesOf(schema)
      .filter(isSection)
      .map(([key, child]) =>
        blocks(`### ${[...path, key].join('.')}`, commentOn(key), describe(child, [...path, key], comments)),
      ),
  )
}

/** Tables of every setting: what the schema takes, and what the template's comments say of it. */
export const settingsReference = (schema: z.ZodType, template: string): string =>
  describe(z.toJSONSchema(schema, { io: 'input', unrepresentable: 'any' }), [], commentsOf(template))
