import { callAdmin } from '../admin-client.ts'
import type { CentralOptions } from '../options.ts'
import type { Action } from '../program.ts'

export type Pausable = 'rule' | 'experiment'

export function switching(
  kind: Pausable,
  verb: 'pause' | 'resume',
): Action<CentralOptions & { reason: string }, [string]> {
  return async (output, { channel, reason, ...node }, id) => {
    const which = kind === 'rule' ? { rule: id } : { id }
    output.result(await callAdmin<object>(node, `/api/${kind}s/${verb}`, { channel, ...which, reason }))
  }
}
