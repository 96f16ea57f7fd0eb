import * as z from 'zod/mini'
import { PulseError } from '../../protocols/errors.ts'
import { describeIssue } from '../../protocols/parse.ts'
import {
  type ConsentItem,
  EventItem,
  parseServiceItem,
  type ServiceItem,
  salvageRevocation,
  withoutNulls,
} from '../../protocols/telemetry/batch.ts'
import type { GivenId, GivenIdentity } from '../../protocols/telemetry/ids.ts'

// Parses an app's arguments with the schemas that parse files and batches, so that all three accept the same
// input.

export interface EventSubject {
  identity?: GivenIdentity
  tenant?: GivenId | null
}

const { identity, tenant, event_id, emitted_at, fields } = EventItem.shape
const DeviceEvent = z.object({ event_id: z.optional(event_id), emitted_at, fields })
const ServiceEvent = z.object({ identity, tenant, ...DeviceEvent.shape })

/** Parses the arguments of `emit`, and throws if they are invalid. Only a service passes an identity. */
export function readEvent(kind: 'device' | 'service', given: object): Partial<z.infer<typeof ServiceEvent>> {
  const { data, error } = (kind === 'service' ? ServiceEvent : DeviceEvent).safeParse(withoutNulls(given))
  if (error) throw new Error(describeIssue(error))
  return data
}

/**
 * Parses the arguments of `setConsent`. If they are invalid, `change` still holds their revocations, which
 * the caller must store before it throws `usageError`.
 */
export function readConsent(given: object): { change: ConsentItem; usageError?: PulseError } {
  // A device sends no identity, because its key identifies the person.
  const value = { identity: 'self', ...given, consent: (given as ConsentItem).consent ?? {} }
  const { data, error } = parseServiceItem(value)
  if (!error) return { change: data as ConsentItem }
  const change = salvageRevocation(value)
  const kept = change ? '; each "no" in it was stored all the same' : ''
  const usageError = new PulseError('usage', `setConsent: ${describeIssue(error)}${kept}`, 'usage')
  if (!change) throw usageError
  return { change, usageError }
}

/**
 * Normalises an item as central will parse it. An invalid item is only made serialisable, so that central
 * rejects that item and not its whole batch.
 */
export function readItem(given: ServiceItem): ServiceItem {
  const asJson = (_key: string, value: unknown): unknown =>
    typeof value === 'bigint' ? String(value) : value
  return parseServiceItem(given).data ?? JSON.parse(JSON.stringify(withoutNulls(given), asJson))
}
