import * as z from 'zod'
import { type Catalog, suggestion } from '../../policy/catalog.ts'
import { ARCHETYPE_REFUSAL } from '../../policy/names.ts'
import type { ActionType } from '../actions/read.ts'
import type { BundleContents, BundleDocument } from '../documents/bundle-contents.ts'
import type { SourceNode } from '../documents/source-node.ts'
import { FreeText, Label, Mapping, TEMPLATE_PARAM } from '../documents/value-schemas.ts'
import { catalogOfIds, type Pattern } from '../rules/patterns.ts'
import type { ContractNames } from '../semantic/definitions.ts'
import type { ProfileField } from '../telemetry/profile.ts'
import { applyPattern } from './constraints.ts'
import { localeProblem, readContent } from './content.ts'
import { applyGuardrails, Countries, readGuardrails, type TemplateGuardrail } from './guardrails.ts'
import type { TemplateNames } from './names.ts'
import type { Template } from './template.ts'

const Text = z.string().regex(/\S/, 'this is empty')

const TEMPLATE = {
  id: Label,
  description: FreeText,
  action: z.string(),
  medium: z.enum(['email', 'push', 'in_app']),
  requires_subject_fields: z.array(z.string()).optional(),
  countries: Countries.optional(),
  patterns: z.array(z.string()).optional(),
  subject: Text.optional(),
  text: Text,
  html: Text.optional(),
  default_locale: z.string(),
  i18n: Mapping.optional(),
  notes: FreeText,
}

interface KnownNames extends Pick<ContractNames, 'purposes' | 'dimensions'> {
  actions: Catalog<ActionType>
  patterns: Catalog<Pattern>
  profile: Catalog<ProfileField>
}

export function readTemplates(contents: BundleContents, known: KnownNames): Catalog<Template> {
  const actions = contents.contracts.get('action')?.node.at('actions')
  for (const { name } of known.actions.values()) {
    for (const field of actions?.at(name).at('requires_subject_fields').items() ?? []) {
      if (field.value === 'archetype') field.report(...ARCHETYPE_REFUSAL)
      else field.resolve(known.dimensions)
    }
  }
  const guardrails = readGuardrails(contents, known.actions)
  const templates = catalogOfIds<Template>('template', contents.templates, contents.isComplete)
  for (const document of contents.templates) {
    const template = readTemplate(document, known, guardrails)
    if (template) templates.define(template.id, template)
  }
  return templates
}

function readTemplate(
  document: BundleDocument,
  known: KnownNames,
  guardrails: readonly TemplateGuardrail[],
): Template | undefined {
  if (!document.node.read({ template: Mapping }).template) return undefined
  const node = document.node.at('template')
  const isEmail = node.at('medium').value === 'email'
  const given = node.read({ ...TEMPLATE, subject: isEmail ? Text : TEMPLATE.subject })
  const { id, medium, countries, default_locale: defaultLocale } = given
  const action = node.at('action').resolve(known.actions)
  const patterns = node
    .at('patterns')
    .items()
    .map((item) => [item, item.resolve(known.patterns)] as const)
  if (countries && !known.dimensions.has('country'))
    node
      .at('countries')
      .report('unknown_name', 'countries needs a dimension named "country" in the semantic contract')
  const problem = defaultLocale !== undefined && given.i18n === undefined && localeProblem(defaultLocale)
  if (problem) node.at('default_locale').report('invalid_locale', problem)
  if (!action || defaultLocale === undefined) return undefined
  checkFit(node, action)

  const subjectFields = readSubjectFields(node.at('requires_subject_fields'), action, known)
  const names: TemplateNames = {
    parameters: action.parameters,
    subjectFields,
    profile: known.profile,
    isEmail: isEmail || !medium,
    isRevocable: action.requiresConsent !== undefined,
  }
  const content = readContent(node, defaultLocale, names)
  if (!id || !medium || !content) return undefined
  const purpose = known.purposes.values().find(({ name }) => name === action.requiresConsent)
  const restsOnConsent = purpose?.legalBasis === 'consent' || /^marketing(?:\.|$)/.test(purpose?.name ?? '')
  const template: Template = {
    ...content,
    id,
    version: document.id.slice(3, 19),
    action: action.name,
    medium,
    subjectFields: [...subjectFields.keys()],
    countries,
    defaultLocale,
    isMarketing: isEmail && restsOnConsent,
    bans: [],
    patterns: new Set(),
    questions: new Set(),
    node,
  }
  applyGuardrails(template, guardrails)
  for (const [item, pattern] of patterns) {
    if (pattern?.appliesTo && !pattern.appliesTo.includes(action.name))
      item.report(
        'pattern_mismatch',
        `${pattern.id} applies to ${pattern.appliesTo.join(', ')}, and not to ${action.name}`,
      )
    else if (pattern) applyPattern(template, pattern.id, pattern.constraints)
  }
  return template
}

function checkFit(node: SourceNode, { name, parameters, sideEffect }: ActionType): void {
  parameters.find(TEMPLATE_PARAM, () =>
    node
      .at('action')
      .report('template_mismatch', `${name} needs a parameter ${TEMPLATE_PARAM} to name a template by`),
  )
  const { value: medium, report } = node.at('medium')
  if ((medium === 'email' || medium === 'push') && sideEffect !== 'outbound_message')
    report(
      'template_mismatch',
      `${medium} is for an action with "side_effect: outbound_message", and ${name} has ${sideEffect}`,
    )
  if (medium === 'push' && node.at('html').value !== undefined)
    node.at('html').reportAt('key')('template_mismatch', 'a push has no html; remove it')
}

/** Reads the subject's values that a template may use. It may list only values that its action lists too. */
function readSubjectFields(
  list: SourceNode,
  action: ActionType,
  { dimensions }: KnownNames,
): TemplateNames['subjectFields'] {
  const allowed = action.subjectFields
  return new Map(
    list.items().map(({ value, report }) => {
      const name = String(value)
      if (!allowed.includes(name)) {
        const message = `"${name}" is not in the requires_subject_fields of ${action.name}`
        report('subject_field_not_allowed', `${message}${suggestion(name, allowed)}`)
      }
      return [name, dimensions.find(name, () => {})?.type]
    }),
  )
}
