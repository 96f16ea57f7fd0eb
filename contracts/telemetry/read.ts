import * as z from 'zod'
import { Catalog } from '../../policy/catalog.ts'
import type { SourceNode } from '../documents/source-node.ts'
import { ExternalNames, FreeText, HEADER, Mapping, Name } from '../documents/value-schemas.ts'
import { byEveryName, namesOf, type Renamed, refuseSharedNames, renamed } from '../evolution/aliases.ts'
import { applyRenames, type EventTypeHistory, readEventTypeHistory } from '../evolution/field-history.ts'
import type { MigrationStep } from '../evolution/migrations.ts'
import { type StoredForm, storedFormOf } from '../evolution/stored-form.ts'
import type { Purpose } from '../privacy/purposes.ts'
import { type Field, readFields } from './fields.ts'
import { type Validator, validatorOf } from './validator.ts'

export interface EventType extends Validator, Renamed, StoredForm {
  /** The name includes the category, as in `shop.order_placed`. */
  name: string
  description: string | undefined
  purpose: string
  allowedSources: readonly string[]
  retentionDays: number
  fields: Catalog<Field>
  past: EventTypeHistory
  sampleRate: number
  sampleStrategy: 'sticky' | 'random'
}

export const RetentionDays = z.int().min(1).max(36_500)

export const Source = z
  .string()
  .regex(/^[a-z][a-z0-9_-]{0,63}$/, 'expected a lowercase name such as client or billing')

const FormerName = z
  .string()
  .regex(
    /^(?:[A-Za-z]\w{0,63}\.)?[A-Za-z]\w{0,63}$/,
    'expected a name such as order_placed or shop.order_placed',
  )

const TELEMETRY = {
  ...HEADER,
  purposes_required: z.array(z.string()).optional(),
  categories: Mapping,
  profile: Mapping.optional(),
}

const CATEGORY = { events: Mapping, description: FreeText, purpose: z.string().optional(), notes: FreeText }

const EVENT = {
  purpose: z.string(),
  description: FreeText,
  aliases: z.array(FormerName).optional(),
  external_names: ExternalNames,
  identity_from: z.string().optional(),
  allowed_sources: z.array(Source).min(1, 'name at least one source').default(['client']),
  retention_days: RetentionDays,
  fields: Mapping.optional(),
  derived_features: z.array(z.string()).optional(),
  sample_rate: z.number().positive().max(1).default(1),
  sample_strategy: z.enum(['sticky', 'random']).default('sticky'),
  notes: FreeText,
}

const OPERATIONAL_PURPOSE = /^(?:ops|meta)(?:\.|$)/

const UNSUPPORTED = ['sample_rate_override_allowed', 'deprecated']

export interface Telemetry {
  events: Catalog<EventType>
  droppedEvents: Set<string>
  /**
   * The metrics that events name in `derived_features`. They are resolved later, because reading the metrics needs
   * the events.
   */
  derivedFeatures: SourceNode[]
}

export function readTelemetry(
  document: SourceNode,
  purposes: Catalog<Purpose>,
  steps: readonly MigrationStep[],
): Telemetry {
  const events = new Catalog<EventType>('event')
  const derivedFeatures: SourceNode[] = []
  if (!document.read(TELEMETRY).categories) events.markIncomplete()
  for (const purpose of document.at('purposes_required').items()) purpose.resolve(purposes)

  for (const [categoryName, category] of document.at('categories').entries(Name)) {
    const shared = category.read(CATEGORY)
    if (!shared.events) events.markIncomplete()
    category.at('purpose').resolve(purposes)
    for (const [eventName, node] of category.at('events').entries(Name)) {
      const name = `${categoryName}.${eventName}`
      node.at('purpose').resolve(purposes)
      events.define(name, readEvent(name, node, shared.purpose, steps))
      for (const feature of node.at('derived_features').items()) derivedFeatures.push(feature)
    }
  }
  refuseSharedNames(events.values(), ({ name }) => nodeOfEvent(document, name))
  return { events, droppedEvents: droppedBy(steps, events), derivedFeatures }
}

export function nodeOfEvent(document: SourceNode, name: string): SourceNode {
  const [category = '', event = ''] = name.split('.')
  return document.at('categories').at(category).at('events').at(event)
}

/**
 * Returns the dropped event types. It also reports each step about an event type that is neither defined nor dropped.
 */
function droppedBy(steps: readonly MigrationStep[], events: Catalog<EventType>): Set<string> {
  const known = byEveryName(events.values())
  const dropped = new Set(steps.filter(({ kind }) => kind === 'drop_event').map(({ event }) => event))
  for (const { kind, event, node } of steps) {
    const message = `"${event}" is still a name of ${known.get(event)?.name}; a retired name is never used again`
    if (kind === 'drop_event' && known.has(event)) node.at('event').report('retired_name', message)
    else if (!known.has(event) && !dropped.has(event)) node.at('event').resolve(events)
  }
  return dropped
}

/**
 * Reads an event type. One with mistakes is still defined, so that whatever reads its fields is checked in the same
 * run.
 */
function readEvent(
  name: string,
  node: SourceNode,
  categoryPurpose: string | undefined,
  steps: readonly MigrationStep[],
): EventType {
  const purpose = categoryPurpose === undefined ? EVENT.purpose : EVENT.purpose.default(categoryPurpose)
  const event = node.read({ ...EVENT, purpose }, UNSUPPORTED)
  const { sample_rate: sampleRate = 1, sample_strategy: sampleStrategy = 'sticky' } = event
  if (sampleStrategy === 'random' && !OPERATIONAL_PURPOSE.test(event.purpose ?? 'ops')) {
    const message =
      "random sampling leaves gaps in each person's history, so it is only for the purposes ops and meta; use sticky"
    node.at('sample_strategy').report('random_sampling', message)
  }
  const fields = readFields(node.at('fields'), 'field')
  if (!('fields' in event)) fields.markIncomplete()
  const category = name.slice(0, name.indexOf('.') + 1)
  const names = renamed(
    name,
    event.aliases?.map((alias) => (alias.includes('.') ? alias : category + alias)),
  )
  const ownSteps = steps.filter((step) => namesOf(names).includes(step.event))
  applyRenames(fields, ownSteps)
  refuseSharedNames(fields.values(), (field) => node.at('fields').at(field.name))
  const past = readEventTypeHistory(fields, ownSteps)
  return {
    ...names,
    description: event.description,
    purpose: event.purpose ?? '',
    allowedSources: event.allowed_sources ?? [],
    retentionDays: event.retention_days ?? 0,
    fields,
    past,
    sampleRate,
    sampleStrategy,
    ...validatorOf(fields.values(), past.dropped),
    ...storedFormOf(fields.values(), past),
  }
}
