import type { Capability, Core } from '../core.ts'

export function modelsCapability(_core: Core): Capability {
  return {}
}
