import type { FastifyRequest } from 'fastify'
import type { Claim } from '../../daemon/failures.ts'
import type { PublicKey } from '../../protocols/crypto/keys.ts'
import { OPERATIONS } from '../../protocols/devices/operations.ts'
import { readMessage } from '../../protocols/telemetry/message.ts'
import type { Directory } from '../devices/directory.ts'
import { signatureOf } from '../ingest/signed-http.ts'

function allegedSigner(request: FastifyRequest): PublicKey | undefined {
  try {
    return readMessage('call', signatureOf(request), new Uint8Array()).signer
  } catch {
    return undefined
  }
}

/** Only an enrolled device goes by its key. Anyone can name a service's, and make a new one to enrol. */
export async function claimOf(request: FastifyRequest, directory: Directory): Promise<Claim> {
  if (request.method !== 'POST') return 'exempt'
  const key = request.routeOptions.url === OPERATIONS.enrol.path ? undefined : allegedSigner(request)
  return key && (await directory.find(key)).absence === undefined ? { key } : 'connection'
}
