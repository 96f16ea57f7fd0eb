import { PulseError } from '../../protocols/errors.ts'
import { checkEvidence, evidenceOf, summarise } from '../../protocols/trust/evidence.ts'
import { visit } from '../federation.ts'
import { prettyJson, replaceFile } from '../files.ts'
import type { FederationOptions } from '../options.ts'
import { aligned } from '../output.ts'
import type { Action } from '../program.ts'

export const list: Action<FederationOptions> = (output, options) =>
  visit({ ...options, roots: true }, async ({ ledger }) => {
    const conflicts = ledger.conflicts()
    for (const { records, isOpen } of conflicts) {
      const conflict = { ...summarise(records), open: isOpen }
      output.result(conflict, `${aligned(conflict)}\n`)
    }
    if (conflicts.length === 0) output.note('These peers hold no conflict.')
    return conflicts.some(({ isOpen }) => isOpen) ? 'no' : undefined
  })

export const exportEvidence: Action<FederationOptions & { out: string }> = (output, options) =>
  visit({ ...options, roots: true }, async ({ ledger }) => {
    const conflicts = ledger.conflicts()
    if (conflicts.length === 0) throw new PulseError('not_found', 'these peers hold no conflict')
    const evidence = evidenceOf(ledger, conflicts)
    await replaceFile(options.out, prettyJson(evidence))
    output.result({ file: options.out, conflicts: checkEvidence(evidence, ledger.network).length })
    return undefined
  })
