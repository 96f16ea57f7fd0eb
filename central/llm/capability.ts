import type { Capability, Core } from '../core.ts'

export function llmCapability(_core: Core): Capability {
  return {}
}
