import type { Role } from '../../daemon/role.ts'
import type { Capability, Core } from '../core.ts'
import { Intake } from '../ingest/intake.ts'
import { ingestRoutes } from '../ingest/routes.ts'

/** What apps and backends talk to, over HTTP and through relays. */
export function appCapability(core: Core): Capability & { fromPeers: Pick<Role, 'receive'> } {
  const intake = new Intake(core)
  return {
    publicRoutes: (server) => ingestRoutes(server, intake),
    fromPeers: { receive: (_sender, parcel) => intake.acceptParcel(parcel) },
  }
}
