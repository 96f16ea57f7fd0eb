import type { Capability, Core } from '../core.ts'
import { Dispatcher } from './dispatcher.ts'
import { dispatchRoutes } from './routes.ts'

export function dispatchCapability(core: Core): Capability {
  const sending = { ...core, targets: core.config.targets }
  const dispatcher = new Dispatcher(sending)
  return {
    adminRoutes: (admin) => dispatchRoutes(admin, sending),
    problems: () => dispatcher.problems,
    warnings: () => dispatcher.warnings,
    start: () => dispatcher.start(),
    stop: () => dispatcher.stop(),
  }
}
