import * as z from 'zod'
import type { Identity } from '../../../protocols/telemetry/batch.ts'
import { type Contacts, contactsOf } from './contacts.ts'
import { SubjectId } from './identifiers.ts'
import { type Profile, profilesOf } from './profiles.ts'
import { leaveGraph, type OwnReferrals, REFERRAL_GRAPH_LOCK, referralsOf } from './referrals.ts'
import { marketingIdIn } from './resolution.ts'
import { ENROLMENT_LOCK, identityIn, type OperationContext, pseudonymsByLookup, rowsOf } from './store.ts'
import { absorbed, contacts, identities, marketingIds, profiles, pseudonyms } from './tables.ts'
import { raiseTombstone, Tombstone } from './tombstones.ts'

export interface IdentityData {
  identity: Identity | null
  marketing_subject_id: string | null
  pseudonyms: { subject_id: string; generation: number }[]
  contacts: Contacts
  profile: Profile
  referrals: OwnReferrals
}

/** Returns all that identity mapping holds about a person. */
export async function identityDataOf(
  store: OperationContext,
  subject: SubjectId,
): Promise<IdentityData | null> {
  const { tx, cipher } = store
  const [row] = await rowsOf(tx, [subject])
  if (!row) return null
  const all = await tx.find(pseudonyms, ['lookup'], [[row.lookup]])
  return {
    identity: identityIn(cipher, row),
    marketing_subject_id: marketingIdIn(cipher, row),
    pseudonyms: (all.length > 0 ? all : [row])
      .map(({ subject_id, generation }) => ({ subject_id, generation }))
      .sort((a, b) => a.generation - b.generation),
    contacts: (await contactsOf(store, [subject]))[0] as Contacts,
    profile: (await profilesOf(store, [{ subject }]))[0] as Profile,
    referrals: await referralsOf(tx, row.lookup),
  }
}

export async function raiseTombstones({ tx }: OperationContext, given: Tombstone[]): Promise<null> {
  await tx.exclusive(ENROLMENT_LOCK)
  for (const tombstone of given) await raiseTombstone(tx, tombstone)
  return null
}

export const Erasure = z.strictObject({ tombstone: Tombstone, subject_id: SubjectId.nullable() })

/** Stores the tombstone and, if a pseudonym is given, deletes everything about that person. */
export async function erase(
  store: OperationContext,
  { tombstone, subject_id }: z.infer<typeof Erasure>,
): Promise<null> {
  const { tx } = store
  await raiseTombstones(store, [tombstone])
  await tx.exclusive(REFERRAL_GRAPH_LOCK)
  const [row] = subject_id ? await rowsOf(tx, [subject_id], true) : []
  // A recovery may have replayed facts about someone who is not enrolled, and those are deleted too. Someone
  // who has enrolled again is left alone.
  if (!row && (await pseudonymsByLookup(tx, [tombstone.lookup])).size > 0) return null
  const { lookup } = row ?? tombstone
  await leaveGraph(store, lookup)
  for (const table of [profiles, absorbed, contacts, marketingIds, pseudonyms, identities])
    await tx.remove(table, ['lookup'], [[lookup]])
  return null
}
