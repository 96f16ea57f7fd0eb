import { CREATE_WRITE_KEY, LIST_WRITE_KEYS, REVOKE_WRITE_KEY } from '../../protocols/admin/write-keys.ts'
import { PulseError } from '../../protocols/errors.ts'
import { serve } from '../admin/serve.ts'
import type { Api } from '../http/server.ts'

/** Answers the gateway's admin operations on a node that has none. */
export function absentGatewayRoutes(admin: Api): void {
  const refuse = (): never => {
    const message = 'this node runs no gateway; start it with --gateway-key, or ask the node that does'
    throw new PulseError('config', message, 'usage')
  }
  for (const operation of [LIST_WRITE_KEYS, CREATE_WRITE_KEY, REVOKE_WRITE_KEY])
    serve(admin, operation, refuse)
}
