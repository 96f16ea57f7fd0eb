import * as z from 'zod'
import { contactsOf, setContacts } from './contacts.ts'
import { SubjectId } from './identifiers.ts'
import { joinInGraph, REFERRAL_GRAPH_LOCK } from './referrals.ts'
import { type OperationContext, rowsOf } from './store.ts'
import { absorbed, contacts, profiles } from './tables.ts'

export const Absorption = z.strictObject({ from: SubjectId, into: SubjectId, is_guest: z.boolean() })

/**
 * Does identity mapping's part of merges that central has committed. The person gets the merged id's referrals, and
 * an account's push subscriptions. Its address and profile are deleted. The id keeps its own row and pseudonym.
 * Repeating the call changes nothing.
 */
export async function absorb(store: OperationContext, merges: z.infer<typeof Absorption>[]): Promise<null> {
  const { tx } = store
  await tx.exclusive(REFERRAL_GRAPH_LOCK)
  for (const { from, into, is_guest } of merges) {
    const [source, target] = await rowsOf(tx, [from, into], true)
    if (!source || !target) continue
    const { lookup } = source
    if ((await tx.find(absorbed, ['lookup'], [[lookup]])).length > 0) continue
    await tx.insert(absorbed, [{ lookup }])
    await joinInGraph(store, lookup, target.lookup)

    const [{ push = [] } = {}] = is_guest ? [] : await contactsOf(store, [from])
    await setContacts(
      store,
      push.map(({ slot, address }) => ({ subject: into, kind: 'push', slot, address })),
    )
    for (const table of [contacts, profiles]) await tx.remove(table, ['lookup'], [[lookup]])
  }
  return null
}
