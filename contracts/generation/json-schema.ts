import * as z from 'zod'
import { ConsentItem, EventItem } from '../../protocols/telemetry/batch.ts'
import type { Bundle } from '../bundle.ts'
import { namesOf } from '../evolution/names.ts'
import type { EventType } from '../telemetry.ts'
import { sorted } from './order.ts'
import { fieldsSchema, parametersSchema, type Schema } from './value-schema.ts'

/** The schema of a message that the protocol defines, with some of its properties made more exact. */
export function protocolSchema(message: z.ZodType, properties?: Record<string, Schema>): Schema {
  const { $schema: _, ...schema } = z.toJSONSchema(message, { io: 'input', unrepresentable: 'any' })
  return properties ? { ...schema, properties: { ...schema.properties, ...properties } } : schema
}

function eventSchema(event: EventType, refer: (name: string) => Schema): Schema {
  const fields = event.fields.values()
  const schema = protocolSchema(EventItem, {
    identity: refer('identity'),
    event_type: { type: 'string', enum: namesOf(event).reverse() },
    emitted_at: refer('time'),
    fields: fieldsSchema(fields, event.past.dropped),
  })
  const needsFields = fields.some(({ required, pii }) => required && !pii)
  const required = [...(schema.required as string[]), ...(needsFields ? ['fields'] : [])]
  return { description: event.description, ...schema, required }
}

/** Named schemas that refer to each other under `base`. `item` is a line of an events file. */
export function schemasOf({ events, purposes, actions }: Bundle, base: string): Record<string, Schema> {
  const refer = (name: string): Schema => ({ $ref: `${base}/${name}` })
  const answers = {
    type: 'object',
    propertyNames: purposes.size > 0 && { enum: [...purposes.keys()].sort() },
    additionalProperties: { type: 'boolean' },
    minProperties: 1,
    maxProperties: 64,
  }
  const items: [string, Schema][] = [
    ...sorted(events).map((event): [string, Schema] => [`event.${event.name}`, eventSchema(event, refer)]),
    [
      'consent',
      protocolSchema(ConsentItem, {
        identity: refer('identity'),
        consent: answers,
        changed_at: refer('time'),
      }),
    ],
  ]
  return Object.fromEntries([
    ['item', { oneOf: items.map(([name]) => refer(name)) }],
    ...items,
    ...sorted(actions).map(({ name, description, parameters }) => [
      `action.${name}`,
      { description, ...parametersSchema(parameters.values()) },
    ]),
    ['identity', protocolSchema(EventItem.shape.identity)],
    ['time', protocolSchema(EventItem.shape.emitted_at.unwrap())],
  ])
}

export function jsonSchemaOf(bundle: Bundle): Schema {
  return {
    $schema: 'https://json-schema.org/draft/2020-12/schema',
    title: 'An event or a change of consent',
    $comment: `Generated from the bundle ${bundle.id}`,
    $ref: '#/$defs/item',
    $defs: schemasOf(bundle, '#/$defs'),
  }
}
