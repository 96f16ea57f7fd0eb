import * as z from 'zod'
import { PublicKey } from '../crypto/keys.ts'
import { Rfc3339 } from '../time.ts'
import { OfPerson } from './fields.ts'
import { operation } from './operation.ts'

// The devices that people have enrolled.

const OfDevice = z.strictObject({
  device_id: z.string().regex(/^[0-9A-Z]{26}$/, 'expected the id of a device'),
})

export const DeviceInfo = z.object({
  device_id: z.string(),
  key_id: z.string(),
  enrolled_by: z.string(),
  enrolled_at: z.string(),
  seen_at: z.string(),
})
export type DeviceInfo = z.infer<typeof DeviceInfo>

export const LIST_DEVICES = operation({
  method: 'POST',
  path: '/api/devices/list',
  summary: "List a person's devices",
  roles: ['support', 'compliance'],
  recorded: 'by_route',
  body: OfPerson,
  response: z.object({ devices: z.array(DeviceInfo) }),
})

export const REVOKE_DEVICE = operation({
  method: 'POST',
  path: '/api/devices/revoke',
  summary: 'Revoke a device',
  roles: ['support', 'operate'],
  recorded: 'by_route',
  body: OfDevice,
  response: DeviceInfo,
})

export const REVOKE_ENROLLED_DEVICES = operation({
  method: 'POST',
  path: '/api/devices/revoke-enrolled',
  summary: 'Revoke the devices that a service key enrolled',
  roles: ['operate'],
  recorded: 'by_route',
  body: z.strictObject({ service_key: PublicKey, since: z.optional(Rfc3339) }),
  response: z.object({ revoked: z.number() }),
})

/** The handler also requires the roles `compliance` and `erase`. */
export const REKEY_DEVICE = operation({
  method: 'POST',
  path: '/api/devices/rekey',
  summary: 'Give a device a new key',
  roles: ['support'],
  recorded: 'by_route',
  body: OfDevice.extend({ new_key: PublicKey }),
  response: DeviceInfo,
})
