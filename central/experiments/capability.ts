import type { Capability, Core } from '../core.ts'

export function experimentsCapability(_core: Core): Capability {
  return {}
}
