import type { SigningKey } from '../../protocols/crypto/keys.ts'
import { makePairingToken, type PairingRequest } from '../../protocols/devices/pairing.ts'

/** Like a service's `pairingToken`, for a backend that sends nothing and so needs no client. */
export function pairingToken(key: SigningKey, request: PairingRequest): string {
  return makePairingToken(key, request, Date.now())
}
