import * as z from 'zod'
import type { Schema } from '../../protocols/parse.ts'
import { OpaqueText, PLACEHOLDER_ID, PLACEHOLDER_IDENTITY } from '../../protocols/telemetry/ids.ts'
import { Rfc3339 } from '../../protocols/time.ts'
import type { Bundle } from '../bundle.ts'
import { namesOf } from '../evolution/aliases.ts'
import type { EventType } from '../telemetry/read.ts'
import { sorted } from './order.ts'
import { fieldsSchema, type JsonSchema, nullable, parametersSchema, timeSchema } from './value-schema.ts'

/**
 * Returns the schema of a message that the protocol defines, with the given properties replaced by more exact ones.
 */
export function protocolSchema(message: Schema, properties?: Record<string, JsonSchema>): JsonSchema {
  const { $schema: _, ...schema } = z.toJSONSchema(message, { io: 'input', unrepresentable: 'any' })
  return properties ? { ...schema, properties: { ...schema.properties, ...properties } } : schema
}

/**
 * The schema of an id, which is text or an integer, and must not be a placeholder. The only integer placeholder is
 * -1.
 */
function idSchema(placeholder?: RegExp): JsonSchema {
  const text = { ...protocolSchema(OpaqueText), not: placeholder && { pattern: placeholder.source } }
  const integer = { ...protocolSchema(z.int()), not: placeholder?.test('-1') ? { const: -1 } : undefined }
  return { anyOf: [text, integer] }
}

/** The schema of a batch's item, in which a key whose value is null counts as absent. */
function itemSchema(required: Record<string, JsonSchema>, optional: Record<string, JsonSchema>): JsonSchema {
  const others = Object.entries(optional).map(([key, schema]) => [key, nullable(schema)])
  return {
    type: 'object',
    properties: { ...required, ...Object.fromEntries(others) },
    required: Object.keys(required),
    additionalProperties: { type: 'null' },
  }
}

function eventSchema(event: EventType, refer: (name: string) => JsonSchema): JsonSchema {
  const declared = event.fields.values()
  const fields = { fields: fieldsSchema(declared, event.past.dropped) }
  const needsFields = declared.some(({ required, pii }) => required && !pii)
  const schema = itemSchema(
    {
      identity: refer('identity'),
      event_type: { type: 'string', enum: namesOf(event).reverse() },
      event_id: refer('event_id'),
      ...(needsFields && fields),
    },
    { tenant: refer('id'), emitted_at: refer('time'), ...(!needsFields && fields) },
  )
  return { description: event.description, ...schema }
}

/**
 * Returns named schemas that refer to each other under `base`. The schema `item` describes one line of an events
 * file.
 */
export function schemasOf({ events, purposes, actions }: Bundle, base: string): Record<string, JsonSchema> {
  const refer = (name: string): JsonSchema => ({ $ref: `${base}/${name}` })
  const answers = {
    type: 'object',
    propertyNames: purposes.size > 0 && { enum: [...purposes.keys()].sort() },
    additionalProperties: nullable({ type: 'boolean' }),
    not: { additionalProperties: { type: 'null' } },
    maxProperties: 64,
  }
  const items: [string, JsonSchema][] = [
    ...sorted(events).map((event): [string, JsonSchema] => [
      `event.${event.name}`,
      eventSchema(event, refer),
    ]),
    [
      'consent',
      itemSchema(
        { identity: refer('identity'), consent: answers },
        {
          tenant: refer('id'),
          changed_at: refer('time'),
          change_id: refer('id'),
          former_change_id: refer('id'),
          guest_only: { type: 'boolean' },
        },
      ),
    ],
  ]
  const guest = { ...itemSchema({ anonymous_id: refer('account') }, {}), additionalProperties: false }
  return Object.fromEntries([
    ['item', { oneOf: items.map(([name]) => refer(name)) }],
    ...items,
    ...sorted(actions).map(({ name, description, parameters }) => [
      `action.${name}`,
      { description, ...parametersSchema(parameters.values()) },
    ]),
    ['identity', { anyOf: [refer('account'), guest] }],
    ['account', idSchema(PLACEHOLDER_IDENTITY)],
    ['event_id', idSchema(PLACEHOLDER_ID)],
    ['id', idSchema()],
    ['time', timeSchema(protocolSchema(Rfc3339))],
  ])
}

export function jsonSchemaOf(bundle: Bundle): JsonSchema {
  return {
    $schema: 'https://json-schema.org/draft/2020-12/schema',
    title: 'An event or a change of consent',
    $comment: `Generated from the bundle ${bundle.id}`,
    $ref: '#/$defs/item',
    $defs: schemasOf(bundle, '#/$defs'),
  }
}
