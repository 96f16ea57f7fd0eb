import * as z from 'zod'
import { Catalog } from '../policy/catalog.ts'
import type { Scope } from '../policy/names.ts'
import type { Rule } from '../policy/rule-set.ts'
import { MS_PER } from '../policy/time.ts'
import type { Id, Json } from '../protocols/canonical.ts'
import type { ActionType } from './actions.ts'
import { readRuleCondition } from './conditions.ts'
import type { Field } from './fields.ts'
import { isMapping, type Place } from './place.ts'
import type { EventType } from './telemetry.ts'
import { Duration, Mapping, Prose } from './vocabulary.ts'

const Label = z
  .string()
  .regex(/^[A-Za-z][\w.-]{0,63}$/, 'expected a short name such as R0001 or welcome-banner')

const RULE = {
  id: Label,
  name: Prose,
  description: Prose,
  priority: z.int().default(0),
  group: Label.optional(),
  runtime: z.enum(['central', 'edge', 'client']).default('central'),
  max_event_age: Duration.optional(),
  on_event: Mapping,
  applies_when: z.unknown().optional(),
  forbidden_when: z.unknown().optional(),
  // biome-ignore lint/suspicious/noThenProperty: the format's own key; its value is no function
  then: Mapping,
  notes: Prose,
}

const UNSUPPORTED = ['experiment', 'patterns', 'template_variants', 'null_handling', 'on_schedule', 'version']

const DEFAULT_MAX_EVENT_AGE_MS = MS_PER.h

interface Known extends Pick<Scope, 'features' | 'purposes'> {
  events: Catalog<EventType>
  actions: Catalog<ActionType>
}

export interface RuleDocument {
  id: Id
  place: Place
}

/** `isComplete` is false if an unreadable file may have held another rule. */
export function readRules(documents: readonly RuleDocument[], known: Known, isComplete: boolean): Rule[] {
  const rules = new Catalog<RuleDocument>('rule')
  if (!isComplete) rules.markIncomplete()
  for (const document of documents) {
    const { value: id, report } = document.place.at('rule').at('id')
    if (typeof id !== 'string') rules.markIncomplete()
    else if (rules.has(id)) report('duplicate', `another rule has the id "${id}" already`)
    else rules.define(id, document)
  }
  return documents.flatMap((document) => readRule(document, known, rules) ?? [])
}

function readRule(document: RuleDocument, known: Known, rules: Scope['rules']): Rule | undefined {
  if (!document.place.read({ rule: Mapping }).rule) return undefined
  const place = document.place.at('rule')
  const rule = place.read(RULE, UNSUPPORTED)
  if (rule.runtime && rule.runtime !== 'central') {
    place
      .at('runtime')
      .report('unsupported', `the runtime "${rule.runtime}" is not supported; rules run on central`)
    return undefined
  }

  if (rule.on_event) place.at('on_event').read({ type: z.string() }, ['filter'])
  const event = place.at('on_event').at('type').resolve(known.events)
  const fields = event?.fields ?? new Catalog<Field>('field')
  if (!event) fields.markIncomplete()
  const condition = readRuleCondition(place, { ...known, fields, rules })

  const outcome = place.at('then')
  const proposal = rule.then ? outcome.read({ propose_action: z.string(), params: Mapping.optional() }) : {}
  const action = outcome.at('propose_action').resolve(known.actions)
  const params = action && 'params' in proposal ? readParams(outcome.at('params'), action, fields) : undefined
  if (action?.movesMoney && 'max_event_age' in rule && place.at('max_event_age').value === undefined) {
    const message = `${action.name} moves money, so this rule must state its max_event_age, such as 1h`
    outcome.at('propose_action').report('money_without_max_age', message)
  }

  if (!rule.id || !event || !action || !condition || !params) return undefined
  return {
    id: rule.id,
    version: document.id.slice(3, 19),
    event: event.name,
    action: action.name,
    params,
    priority: rule.priority ?? 0,
    group: rule.group ?? action.name,
    maxEventAgeMs: rule.max_event_age ?? DEFAULT_MAX_EVENT_AGE_MS,
    condition,
  }
}

function readParams(
  place: Place,
  { name: action, parameters }: ActionType,
  fields: Catalog<Field>,
): Record<string, Json> | undefined {
  if (place.value !== undefined && !isMapping(place.value)) return undefined
  const names = Object.keys(place.value ?? {}).sort()
  const params: Record<string, Json> = {}
  for (const name of names) {
    const given = place.at(name)
    if (name === 'subject_id') {
      given.reportAt('key')('invalid_value', 'subject_id is supplied by Pulse; remove it')
      continue
    }
    const type = parameters.find(name, given.reportAt('key'))?.type
    const value = type?.normalize(given.value)
    if (isMeantAsComputed(given.value, fields)) {
      given.report('unsupported', `${name}: computed parameters are not supported; write the value out`)
    } else if (value !== undefined) params[name] = value
    else if (type) given.report('type', `${name}: expected ${type.expected}`)
  }
  // An unknown name is most likely the missing one, misspelt.
  if (names.some((name) => !parameters.has(name))) return undefined
  for (const { name, required } of parameters.values()) {
    if (required && !names.includes(name))
      place.report('missing_key', `${action} needs the parameter "${name}"`)
  }
  return Object.freeze(params)
}

/** Text that looks like a reference would otherwise reach the customer as it stands. */
function isMeantAsComputed(value: unknown, fields: Catalog<Field>): boolean {
  if (typeof value !== 'string') return false
  const field = /^event\.(\w+)/.exec(value)?.[1]
  return field === undefined ? /\{\{|\$\{|^subject\.features\./.test(value) : fields.has(field)
}
