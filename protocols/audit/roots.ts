import type { Id } from '../canonical.ts'
import { PulseError } from '../errors.ts'
import type { Root } from '../records/root.ts'
import type { Verified } from '../records/signed.ts'
import { MINUTE } from '../time.ts'
import type { Ledger } from '../trust/ledger.ts'

/** How long after `next_due` a root may still be on its way. */
export const ROOT_TOLERANCE = 5 * MINUTE

export interface RootChain {
  roots: Verified<Root>[]
  epochs: number
  records: number
  head: Id
}

/** Checks that the ledger's roots are one line from epoch 1, and that their ranges leave nothing out. */
export function checkRoots(ledger: Ledger): RootChain {
  const { roots: chain } = ledger
  const [fork] = chain.forks
  if (fork !== undefined) {
    const ids = chain.at(fork).map(({ id }) => id)
    throw new PulseError('fork', `epoch ${fork}: central signed different roots, ${ids.join(' and ')}`)
  }
  if (chain.pinnedGap > 0) {
    throw new PulseError('incomplete', `epoch ${chain.pinnedGap}: its root was not supplied`, 'unknown')
  }
  const roots = chain.lineTo(chain.at(chain.height)[0])
  const head = roots.at(-1)
  if (!head) throw new PulseError('no_roots', 'no epoch has been sealed yet', 'unknown')

  let records = 0
  for (const { payload } of roots) {
    if (payload.range.from !== records) {
      const problem = `it starts at record ${payload.range.from}, but the log had reached ${records}`
      throw new PulseError('gap', `epoch ${payload.epoch}: ${problem}`)
    }
    records = payload.range.to
  }
  return { roots, epochs: roots.length, records, head: head.id }
}

/** A valid chain can still be an old one, so a root says when its successor is due. */
export function isOverdue(head: Root, now: number): boolean {
  return now > Date.parse(head.next_due) + ROOT_TOLERANCE
}
