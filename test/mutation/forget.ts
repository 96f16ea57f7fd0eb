import { inject } from 'vitest'

// Stryker expects a new thread for each mutant. On a warm one, the last mutant would act while the tests load.
const stryker = globalThis[inject('globalNamespace')]
stryker.hitCount = undefined
if (inject('mutantActivation') !== 'static') stryker.activeMutant = undefined
