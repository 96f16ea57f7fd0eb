import type { Capability, Core } from '../core.ts'
import type { Reception } from './reception.ts'
import { fleetRoutes } from './routes.ts'

/** What nodes report of themselves. Nothing that decides reads it. */
export function fleetCapability({ database }: Core, reception: Reception): Capability {
  return { adminRoutes: (admin) => fleetRoutes(admin, database, reception) }
}
