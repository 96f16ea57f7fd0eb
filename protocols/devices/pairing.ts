import * as z from 'zod/mini'
import { canonicalBytes, Id } from '../canonical.ts'
import { PublicKey, type SigningKey } from '../crypto/keys.ts'
import { PulseError } from '../errors.ts'
import { formatVersion, parse, parseJson } from '../parse.ts'
import { type GivenId, OptionalId, RealIdentity } from '../telemetry/ids.ts'
import { signMessage, verifyMessage } from '../telemetry/message.ts'
import { CLOCK_TOLERANCE, Instant, instant, MINUTE } from '../time.ts'
import { fromBase64url, toBase64url } from './base64url.ts'

const PAIRING_LIFE = 10 * MINUTE

/**
 * A backend's signed statement that the holder of a device key is this person. It is useless without that
 * key.
 */
export const Pairing = z.strictObject({
  version: formatVersion(1),
  network: Id,
  identity: RealIdentity,
  tenant: OptionalId,
  device_key: PublicKey,
  issued_at: Instant,
  expires_at: Instant,
})
export type Pairing = z.infer<typeof Pairing>

export interface PairingRequest {
  network: string
  identity: GivenId
  tenant?: GivenId | null | undefined
  device_key: string
}

export function makePairingToken(serviceKey: SigningKey, request: PairingRequest, now: number): string {
  const { network, identity, tenant, device_key } = request
  const times = { issued_at: instant(now), expires_at: instant(now + PAIRING_LIFE) }
  const claims = { version: 1, network, identity, tenant, device_key, ...times }
  const body = canonicalBytes(parse(Pairing, claims, 'the pairing token'))
  return toBase64url(signMessage('pairing', serviceKey, body))
}

interface Expected {
  network: Id
  isService(key: PublicKey): boolean
  deviceKey: PublicKey
  now: number
}

/**
 * Verifies a pairing token. The result's `service` is the key that signed it. Throws `pairing_expired`, or
 * `bad_pairing` with the cause.
 */
export function verifyPairingToken(token: string, expected: Expected): Pairing & { service: PublicKey } {
  const { network, isService, deviceKey, now } = expected
  const bad = (cause: string): PulseError => new PulseError('bad_pairing', `the pairing token: ${cause}`)
  let pairing: Pairing & { service: PublicKey }
  try {
    const { body, signer } = verifyMessage('pairing', isService, fromBase64url(token, 'its text'))
    pairing = { ...parseJson(Pairing, body, 'its content'), service: signer }
  } catch (error) {
    throw error instanceof PulseError ? bad(error.message) : error
  }
  const [issuedAt, expiresAt] = [Date.parse(pairing.issued_at), Date.parse(pairing.expires_at)]
  if (pairing.network !== network) throw bad('it is for another network')
  if (pairing.device_key !== deviceKey) throw bad('it is for another device key')
  if (expiresAt - issuedAt > PAIRING_LIFE) throw bad('it may live 10 minutes at most')
  if (issuedAt > now + CLOCK_TOLERANCE) throw bad("issued_at is over 60 s ahead; set the backend's clock")
  if (now >= expiresAt)
    throw new PulseError('pairing_expired', 'the pairing token has expired; ask the backend for a new one')
  return pairing
}
