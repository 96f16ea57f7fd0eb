import { createHmac, timingSafeEqual } from 'node:crypto'
import type { IncomingHttpHeaders } from 'node:http'
import { Webhook } from 'standardwebhooks'
import { isMapping } from '../../../contracts/documents/source-node.ts'
import { valueAt } from '../../../contracts/external/paths.ts'
import { messageOf, PulseError } from '../../../protocols/errors.ts'
import { instant, MINUTE, SECOND } from '../../../protocols/time.ts'
import type { WebhookSource } from '../config.ts'
import type { Intake } from './intake.ts'
import { malformed, readEventId, readIdentity, readTime } from './values.ts'

/** How far a signature's time may be from the gateway's. Both formats' libraries use this. */
const TOLERANCE = 5 * MINUTE

type Body = Record<string, unknown>

interface WebhookFormat {
  /** Throws unless the holder of the secret signed the body just now. */
  verify(secret: string, body: Buffer, headers: IncomingHttpHeaders, now: number): void
  read(body: Body, headers: IncomingHttpHeaders): { id: unknown; time: unknown; properties: unknown }
  /** The property that names the person, unless the event type has `identity_from`. */
  identityKey: string
  /** Converts a time as this format writes it. */
  toTime(value: unknown): unknown
}

/** `Stripe-Signature` has the time as `t`, and as `v1` an HMAC for each secret that is in use. */
function verifyStripe(secret: string, body: Buffer, headers: IncomingHttpHeaders, now: number): void {
  const pairs = String(headers['stripe-signature'] ?? '')
    .split(',')
    .map((pair) => pair.trim().split('='))
  const time = pairs.find(([name]) => name === 't')?.[1]
  if (!time) throw new Error('the header Stripe-Signature is missing')
  const expected = createHmac('sha256', secret).update(`${time}.`).update(body).digest()
  const isSigned = pairs.some(([name, hex = '']) => {
    const given = Buffer.from(hex, 'hex')
    return name === 'v1' && given.length === expected.length && timingSafeEqual(given, expected)
  })
  if (!isSigned) throw new Error('no signature matches')
  if (!(Math.abs(now - Number(time) * SECOND) <= TOLERANCE))
    throw new Error('its time is over five minutes off')
}

const FORMATS: Record<WebhookSource['format'], WebhookFormat> = {
  stripe: {
    verify: verifyStripe,
    read: ({ id, created, data }) => ({ id, time: created, properties: valueAt(data, ['object']) }),
    identityKey: 'customer',
    toTime: (value) =>
      Number.isInteger(value) && Math.abs(value as number) < 2 ** 37
        ? instant((value as number) * SECOND)
        : value,
  },
  standard: {
    verify: (secret, body, headers) =>
      void new Webhook(secret).verify(body, headers as Record<string, string>, { jsonParse: false }),
    read: ({ timestamp, data }, headers) => ({
      id: headers['webhook-id'],
      time: timestamp,
      properties: data,
    }),
    identityKey: 'user_id',
    toTime: (value) => value,
  },
}

export function verifyWebhook(
  format: WebhookSource['format'],
  ...request: Parameters<WebhookFormat['verify']>
): void {
  try {
    FORMATS[format].verify(...request)
  } catch (error) {
    throw new PulseError('bad_signature', `the webhook's signature does not hold: ${messageOf(error)}`)
  }
}

/** Maps a webhook whose signature has been verified. Its `type` is the event's external name. */
export function takeWebhook(
  intake: Intake,
  formatName: WebhookSource['format'],
  body: unknown,
  headers: IncomingHttpHeaders,
): void {
  if (!isMapping(body) || typeof body.type !== 'string') throw malformed('type', "expected the event's name")
  const mapped = intake.bundle.external.events.get(body.type)
  if (!mapped) throw intake.unknownEvent(body.type)
  const { type, declared, identityFrom } = mapped
  intake.requireAllowed(type)

  const { read, identityKey, toTime } = FORMATS[formatName]
  const { id, time, properties } = read(body, headers)
  const { isFromRoot = false, steps = [identityKey] } = identityFrom ?? {}
  const identity = readIdentity(
    identityFrom ? 'identity_from' : identityKey,
    valueAt(isFromRoot ? body : properties, steps),
  )
  const emitted_at = time == null ? undefined : readTime('the time', toTime(time))
  if (emitted_at) intake.requirePast(Date.parse(emitted_at), 'the time')

  declared.findOthers(properties, (path, name) => {
    if (identityFrom || path || name !== identityKey) intake.drop('undeclared_field', name, type.name, path)
  })
  const fields = intake.fieldsOf(mapped, properties, body)
  for (const { field } of mapped.fields)
    if (field.type.inRules.kind === 'timestamp' && field.name in fields)
      fields[field.name] = toTime(fields[field.name])
  intake.event(type, { identity, event_id: readEventId('id', id), emitted_at }, fields)
}
