import type { Capability, Core } from '../core.ts'

export function fleetCapability(_core: Core): Capability {
  return {}
}
