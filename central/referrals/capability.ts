import type { Capability, Core } from '../core.ts'

export function referralsCapability(_core: Core): Capability {
  return {}
}
