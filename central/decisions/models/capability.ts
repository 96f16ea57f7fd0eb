import type { Capability, Core } from '../../core.ts'
import { ModelMonitor } from './monitor.ts'
import { modelRoutes } from './routes.ts'
import { Trainer } from './trainer.ts'

export function modelsCapability(core: Core): Capability {
  const trainer = new Trainer(core.questions)
  const monitor = new ModelMonitor({ ...core, trainer })
  return {
    adminRoutes: (admin) => modelRoutes(admin, { ...core, trainer, onTrained: () => monitor.refresh() }),
    warnings: () => monitor.warnings,
    start: () => monitor.job.wake(),
    stop: () => monitor.job.stop(),
  }
}
