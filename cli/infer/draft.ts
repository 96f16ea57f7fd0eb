import { Document, type Node } from 'yaml'
import { TRAITS } from '../../contracts/external/mapping.ts'
import { type DraftFields, draftFields, freeName, isValue } from './fields.ts'
import type { Survey } from './survey.ts'

export interface DraftSettings {
  category: string
  purpose: string
  sources: string[]
  retentionDays: number
}

export interface DraftEvent extends DraftFields {
  category: string
  name: string
  external: string
}

const OWN_NAMES = new Map([
  [TRAITS, 'traits_changed'],
  ['page', 'page_viewed'],
  ['screen', 'screen_viewed'],
  ['group', 'group_joined'],
])
/** A name such as `shop.order_placed` is one of Pulse's already. */
const FULL_NAME = /^([A-Za-z]\w{0,63})\.([A-Za-z]\w{0,63})$/

/** Drafts an event type for each external name that may be printed. The order of the samples changes nothing. */
export function draftEvents(survey: Survey, { category: usual }: DraftSettings): DraftEvent[] {
  const named = [...survey.events]
    .filter(([external, shape]) => OWN_NAMES.has(external) || !isValue(external, shape, survey))
    .sort(([a], [b]) => (a < b ? -1 : 1))
  const taken = new Set(
    named.flatMap(([external]) => (external.startsWith(`${usual}.`) ? external.slice(usual.length + 1) : [])),
  )
  return named.map(([external, shape]) => {
    const [, category = usual, given] = FULL_NAME.exec(external) ?? []
    const name = given ?? freeName(OWN_NAMES.get(external) ?? external, 'event', taken)
    return { category, name, external, ...draftFields(shape, external === TRAITS, survey) }
  })
}

const commentOf = (...lines: string[]): string => lines.map((line) => ` ${line}`).join('\n')

const PROFILE_HINT = 'To greet people by name, declare it under "profile", where it is kept encrypted.'

export function telemetryText(
  events: DraftEvent[],
  { purpose, sources, retentionDays }: DraftSettings,
): string {
  const document = new Document({ contract: 'telemetry', version: '1.0.0' }, { aliasDuplicateObjects: false })
  document.commentBefore = commentOf(
    'A draft from sample messages. Review it before anyone signs it.',
    '- "pii: true" is a guess. Such a field is dropped unread, and every other field is stored.',
    '- Delete what you do not need. What is not declared is dropped.',
    "- Choose each type's purpose, retention and sources, and mark what must be there as required.",
  )
  const inline = (value: unknown): Node => document.createNode(value, { flow: true })
  for (const { category, name, external, fields, notes } of events) {
    const declared = fields.map(({ name: field, type, path, personal }): [string, Node] => {
      const node = inline({ type, pii: personal !== undefined, ...(path !== field && { from: path }) })
      return [field, Object.assign(node, personal && { comment: commentOf(personal) })]
    })
    const event = document.createNode({
      ...(external !== `${category}.${name}` && { external_names: inline([external]) }),
      purpose,
      allowed_sources: inline(sources),
      retention_days: retentionDays,
      fields: new Map(declared),
    })
    const hasName = external === TRAITS && fields.some((each) => each.personal && /name$/.test(each.name))
    const remarks = [...notes, ...(hasName ? [PROFILE_HINT] : [])]
    if (remarks.length > 0) event.commentBefore = commentOf(...remarks)
    document.setIn(['categories', category, 'events', name], event)
  }
  return document.toString({ lineWidth: 0 })
}

/** The other files of a bundle that compiles. A consent category for analytics is taken to answer for the purpose. */
export function companionFiles(survey: Survey, { purpose }: DraftSettings): Map<string, string> {
  const categories = [...survey.consent.keys]
    .flatMap(([name, shape]) => (name === purpose || isValue(name, shape, survey) ? [] : name))
    .sort()
  const own = categories.filter((name) => /analytic/i.test(name) && /analytic/.test(purpose))
  const others = categories.filter((name) => !own.includes(name))
  const declared = {
    description: 'Say here, for the people concerned, what their events are used for',
    legal_basis: 'consent',
    default_granted: false,
    ...(own.length > 0 && { external_names: own }),
  }
  const purposes = new Document({ contract: 'purposes', version: '1.0.0', purposes: { [purpose]: declared } })
  purposes.commentBefore = commentOf(
    "A person's events are kept only once they have granted the purpose.",
    ...(others.length > 0
      ? [`These categories of consent are in no purpose's external_names: ${others.join(', ')}`]
      : []),
  )
  return new Map([
    ['purposes.yaml', purposes.toString({ lineWidth: 0 })],
    ['semantic.yaml', 'contract: semantic\nversion: 1.0.0\nmetrics: {}\n'],
    ['actions.yaml', 'contract: action\nversion: 1.0.0\nactions: {}\n'],
  ])
}
