import type { Capability, Core } from '../core.ts'

export function shadowCapability(_core: Core): Capability {
  return {}
}
