import { visit } from '../federation.ts'
import type { FederationOptions } from '../options.ts'
import type { Action } from '../program.ts'
import { statementsOf } from '../registry-diff.ts'

export const show: Action<FederationOptions> = (output, options) =>
  visit(options, async ({ ledger, registry }) => {
    const id = ledger.registries.at(-1)?.id
    const lines = statementsOf(registry).map((line) => `  ${line}`)
    output.result({ id, ...registry }, [`Registry ${registry.number} (${id}):`, ...lines].join('\n'))
    return undefined
  })
