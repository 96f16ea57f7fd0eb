import { checkEpoch } from '../../protocols/audit/epoch.ts'
import { Ulid } from '../../protocols/audit/header.ts'
import { buildReceipt, checkReceipt } from '../../protocols/audit/receipt.ts'
import { checkRoots, isOverdue } from '../../protocols/audit/roots.ts'
import { HEADERS, PROOF } from '../../protocols/exchanges/audit.ts'
import { argument } from '../arguments.ts'
import { visit } from '../federation.ts'
import { prettyJson, replaceFile } from '../files.ts'
import type { FederationOptions } from '../options.ts'
import type { Action } from '../program.ts'

export const verify: Action<FederationOptions & { deep?: boolean }> = (output, options) =>
  visit({ ...options, roots: true }, async (visitor) => {
    const { roots, epochs, records, head } = checkRoots(visitor.ledger)
    for (const [index, { payload }] of options.deep ? roots.entries() : []) {
      await visitor.firstAnswer((ask) =>
        checkEpoch(payload, roots[index - 1]?.payload, (range) => ask(HEADERS, range)),
      )
    }
    const newest = (roots.at(-1) as (typeof roots)[number]).payload
    const overdue = isOverdue(newest, Date.now())
    output.result({ epochs, records, head, deep: options.deep ?? false, next_due: newest.next_due })
    output.note(
      options.deep
        ? 'Checked the chain of signed roots, and recomputed every root from its headers.'
        : 'Checked the chain of signed roots. Add --deep to also recompute them from the headers.',
    )
    if (overdue) output.note(`The chain may not be current: the next root was due at ${newest.next_due}.`)
    return overdue ? 'unknown' : undefined
  })

export const prove: Action<FederationOptions & { out: string }, [string]> = (output, options, text) => {
  const decisionId = argument(Ulid, text.toUpperCase(), 'DECISION')
  return visit(options, async (visitor) => {
    const receipt = await visitor.firstAnswer(async (ask) => {
      const proof = await ask(PROOF, decisionId)
      // After the proof, so that the root of an epoch sealed a moment ago is among them.
      await visitor.refresh({ roots: true })
      return buildReceipt(visitor.ledger, decisionId, proof)
    })
    await replaceFile(options.out, prettyJson(receipt))
    output.result({ ...checkReceipt(receipt, receipt.network), file: options.out })
    return undefined
  })
}
