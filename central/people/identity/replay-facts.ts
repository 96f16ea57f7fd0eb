import type { JournalFact } from './facts.ts'
import { replayProfileRemoval } from './profiles.ts'
import type { OperationContext } from './store.ts'
import { contacts, optOuts, referralCounts, referrals, suppressions } from './tables.ts'
import { tombstonesByLookup } from './tombstones.ts'

async function replayFact(store: OperationContext, fact: JournalFact): Promise<void> {
  const { tx } = store
  if (fact.fact === 'suppression') {
    const { digest, reason, at } = fact
    const [stored] = await tx.find(suppressions, ['digest'], [[digest]])
    if (!stored || stored.changed_at < at)
      await tx.insert(suppressions, [{ digest, reason, changed_at: at }], 'replace')
  } else if (fact.fact === 'opt_out') {
    const { mailbox, purpose, account, at } = fact
    const [stored] = await tx.find(optOuts, ['mailbox', 'purpose'], [[mailbox, purpose]])
    if (!stored || stored.changed_at < at)
      await tx.insert(optOuts, [{ mailbox, purpose, account, changed_at: at }], 'replace')
  } else if (fact.fact === 'removal') {
    const { lookup, kind, slot, before: changed_at } = fact
    const [stored] = await tx.find(contacts, ['lookup', 'kind', 'slot'], [[lookup, kind, slot]])
    if ((stored?.changed_at ?? -Infinity) < changed_at)
      await tx.insert(contacts, [{ lookup, kind, slot, digest: null, sealed: null, changed_at }], 'replace')
  } else if (fact.fact === 'profile_removal') {
    await replayProfileRemoval(store, fact)
  } else if (fact.fact === 'referee') {
    await tx.insert(referrals, [{ referee: fact.lookup, referrer: null, referred_at: null }], 'keep')
  } else {
    const { lookup, count } = fact
    const [stored] = await tx.find(referralCounts, ['lookup'], [[lookup]])
    if ((stored?.count ?? 0) < count) await tx.insert(referralCounts, [{ lookup, count }], 'replace')
  }
}

/**
 * Applies the journal's facts again. The result is the same in any order, and nothing changes on a mapping
 * that has lost nothing. Erasures must be replayed first.
 */
export async function replayFacts(store: OperationContext, facts: JournalFact[]): Promise<null> {
  const lookups = facts.flatMap((fact) => ('lookup' in fact ? fact.lookup : []))
  const erased = await tombstonesByLookup(store.tx, [...new Set(lookups)])
  for (const fact of facts) {
    const isErased = 'lookup' in fact && 'at' in fact && fact.at <= (erased.get(fact.lookup)?.erased_at ?? -1)
    if (!isErased) await replayFact(store, fact)
  }
  return null
}
