import type { Capability, Core } from '../core.ts'

export function insightsCapability(_core: Core): Capability {
  return {}
}
