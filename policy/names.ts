import { type Catalog, type Report, suggestion } from './catalog.ts'
import { intern } from './intern.ts'
import type { Input, Term } from './term.ts'
import { BOOLEAN, SUBJECT, type Type } from './types.ts'

/** The names that one rule may use. */
export interface Scope {
  /** Those of the triggering event. A field without a `type` is one that no operator applies to. */
  fields: Catalog<{ pii: boolean; type: { inRules: Type | undefined } }>
  features: Catalog<{ key: string; version: number; type: Type }>
  purposes: Catalog<unknown>
  rules: Catalog<unknown>
}

interface Reference {
  /** What follows the namespace. */
  name: string
  version: number | undefined
}

interface Namespace {
  prefix: string
  isVersioned?: boolean
  resolve(reference: Reference, scope: Scope, report: Report): Omit<Input, 'kind'> | undefined
}

const NAMESPACES: readonly Namespace[] = [
  {
    prefix: 'event.',
    resolve({ name }, scope, report) {
      const field = scope.fields.find(name, report)
      const type = field?.type.inRules
      if (field?.pii) report('reads_pii', `a rule cannot read "${name}": it is marked pii and never arrives`)
      else if (type) return { name: `event.${name}`, type, read: (snapshot) => snapshot.event.fields[name] }
      else if (field) report('unsupported', `reading a list or a map ("${name}") is not supported`)
      return undefined
    },
  },
  {
    prefix: 'subject.features.',
    isVersioned: true,
    resolve({ name, version }, scope, report) {
      const feature = scope.features.find(name, report)
      if (!feature) return undefined
      const { type } = feature
      const key = intern(feature.key)
      if (version === undefined || version === feature.version) {
        return { name: `subject.features.${key}`, type, read: (snapshot) => snapshot.features[key] }
      }
      report('unknown_name', `the metric "${name}" has no version ${version}; did you mean "${key}"?`)
      return undefined
    },
  },
  {
    prefix: 'consent.',
    resolve({ name }, scope, report) {
      if (!scope.purposes.find(name, report)) return undefined
      return { name: `consent.${name}`, type: BOOLEAN, read: (snapshot) => snapshot.consent[name] }
    },
  },
]

const UNSUPPORTED = /^(?:(?:ml|peer|node|batch)\.|subject\.\w+$)/

export function resolveName(
  { path, version }: { path: string; version: number | undefined },
  scope: Scope,
  report: Report,
): Term | undefined {
  if (path === 'subject' && version === undefined) return { kind: 'constant', type: SUBJECT, value: path }
  const namespace = NAMESPACES.find(({ prefix }) => path.startsWith(prefix))
  if (!namespace) {
    report(...refusalOf(path, scope))
    return undefined
  }
  if (version !== undefined && !namespace.isVersioned) report('syntax', `${path} takes no version`)
  const input = namespace.resolve(
    { name: intern(path.slice(namespace.prefix.length)), version },
    scope,
    report,
  )
  return input && { kind: 'input', ...input }
}

function refusalOf(path: string, scope: Scope): Parameters<Report> {
  if (path === 'subject.archetype') {
    return ['archetype_condition', 'an archetype can never be a condition: it must not exclude anyone']
  }
  const last = path.slice(path.lastIndexOf('.') + 1)
  const unknown = `unknown name "${path}"`
  if (scope.fields.has(last)) return ['unknown_name', `${unknown}; did you mean "event.${last}"?`]
  if (scope.features.has(last))
    return ['unknown_name', `${unknown}; did you mean "subject.features.${last}"?`]
  if (UNSUPPORTED.test(path)) return ['unsupported', `${path} is not supported`]
  if (path === last) return ['unknown_name', `${unknown}; if it is meant as text, put it in quotes`]
  const candidates = NAMESPACES.map(({ prefix }) => `${prefix}${last}`)
  return ['unknown_name', `${unknown}${suggestion(path, candidates)}`]
}
