import { type Catalog, type ReportProblem, suggestion } from '../../policy/catalog.ts'
import type { Field } from '../telemetry/fields.ts'
import type { ProfileField } from '../telemetry/profile.ts'
import type { FieldType } from '../telemetry/scalar-types.ts'
import { UNSUBSCRIBE_URL, type ValuePath } from './tree.ts'

/** An action's map of further values, whose keys a template reads as if they were parameters. */
export const EXTRA_PARAMS = 'template_params'

const GROUPS = ['params', 'subject', 'profile', 'i18n']
const ROOTS = [...GROUPS, 'now', UNSUBSCRIBE_URL]
const LOOP_DATA = ['index', 'key', 'first', 'last']

/** What a template may read. */
export interface TemplateNames {
  parameters: Catalog<Field>
  /** The subject's values that the template lists in `requires_subject_fields`. */
  subjectFields: ReadonlyMap<string, FieldType | undefined>
  profile: Catalog<ProfileField>
  isEmail: boolean
  /** Whether the template's action needs consent to a purpose, which an unsubscribe link can revoke. */
  isRevocable: boolean
}

/** A name resolved to an absolute path. It has no `type` if it is built in or is a group such as `params`. */
export interface ResolvedName {
  path: ValuePath
  type?: FieldType | undefined
}

/** The blocks around a tag. */
export interface BlockScope {
  /** What `this` and then each `../` stand for, innermost first. */
  contexts: readonly ResolvedName[]
  loops: number
  /** The paths that an enclosing block has checked to have a value. */
  guarded: readonly string[]
  depth: number
  isInString: boolean
}

export const TOP: BlockScope = {
  contexts: [{ path: [] }],
  loops: 0,
  guarded: [],
  depth: 0,
  isInString: false,
}

export const isGroup = ({ path }: ResolvedName): boolean =>
  path.length === 0 || (path.length === 1 && GROUPS.includes(path[0] as string))

export function resolve(
  { data, depth, parts, original }: hbs.AST.PathExpression,
  { contexts, loops }: BlockScope,
  templateNames: TemplateNames,
  report: ReportProblem,
): ResolvedName | undefined {
  const [first = '', ...rest] = parts
  if (data && first !== 'root') {
    if (loops > 0 && depth === 0 && rest.length === 0 && LOOP_DATA.includes(first))
      return { path: [`#${loops - 1}`, first] }
    return void report(
      'unknown_name',
      `unknown name "${original}"; inside #each there are @${LOOP_DATA.join(', @')}`,
    )
  }
  let named = data ? { path: [] } : contexts[depth]
  if (!named)
    return void report('unknown_name', `"${original}" goes above the outermost context; remove a "../"`)
  // Inside a map, `profile` is a key like any other, as it was before there were profiles.
  const isKey = first === 'profile' && named.type?.key && rest.length === 0
  if (!data && named.path.length > 0 && ROOTS.includes(first) && !isKey)
    return void report('unknown_name', `inside #each and #with, write "@root.${parts.join('.')}"`)
  for (const key of data ? rest : parts) named = named && step(named, key, templateNames, report)
  return named
}

function step(
  from: ResolvedName,
  key: string,
  templateNames: TemplateNames,
  report: ReportProblem,
): ResolvedName | undefined {
  const { parameters, subjectFields, isEmail } = templateNames
  const path = [...from.path, key]
  if (!isGroup(from)) {
    if (from.type?.key) return { path, type: from.type.element }
    return void report('type', `this is not a map, so it has no "${key}"`)
  }
  switch (from.path[0]) {
    case 'params': {
      const extra = parameters.values().find(({ name, type }) => name === EXTRA_PARAMS && type.key)
      if (extra && !parameters.has(key))
        return { path: ['params', EXTRA_PARAMS, key], type: extra.type.element }
      const type = parameters.find(key, report)?.type
      return type && { path, type }
    }
    case 'subject': {
      if (subjectFields.has(key)) return { path, type: subjectFields.get(key) }
      const hint = suggestion(key, [...subjectFields.keys()])
      return void report(
        'undeclared_subject_field',
        `"${key}" is not in this template's requires_subject_fields${hint}`,
      )
    }
    case 'profile': {
      const type = templateNames.profile.find(key, report)?.type
      return type && { path, type }
    }
    case 'i18n':
      return { path }
  }
  if (key === UNSUBSCRIBE_URL && !isEmail) return void report('wrong_scope', `only an email has an ${key}`)
  if (ROOTS.includes(key)) return { path }
  const known = [...ROOTS, ...parameters.names().map((name) => `params.${name}`)]
  return void report('unknown_name', `unknown name "${key}"${suggestion(key, known)}`)
}
