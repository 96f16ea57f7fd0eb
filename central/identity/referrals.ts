import { randomBytes } from 'node:crypto'
import { base32crockford } from '@scure/base'
import * as z from 'zod'
import { PulseError } from '../../protocols/errors.ts'
import { HOUR } from '../../protocols/time.ts'
import { type Pseudonym, SubjectId } from './names.ts'
import { pseudonymsByLookup, rowsOf, type Store, tuplesOf } from './store.ts'
import { referralCodes, referralCounts, referrals } from './tables.ts'
import type { Vault } from './vault.ts'

/** Changes of the graph take turns, erasures among them. Take it before any person's row. */
export const GRAPH = 'referrals'
export const MAX_LIVE_CODES = 100

export const CodeRequest = z.strictObject({ subject: SubjectId, expires_at: z.int() })
export const CodeUse = z.strictObject({ subject: SubjectId, code: z.string().max(64) })

export type Referral =
  /** `repeat` is the same pair again. `count` is how many the referrer has ever referred. */
  | { status: 'referred' | 'repeat'; referrer: Pseudonym; count: number }
  | { status: 'unknown_person' | 'unknown_code' | 'expired' | 'self_referral' | 'already_referred' }

export interface ReferralCounts {
  referred: number
  was_referred: boolean
  live_codes: number
}

/** People type codes, so case, dashes and the letters that look like digits make no difference. */
const digestOf = (vault: Vault, code: string): string =>
  vault.hash('referral', code.toUpperCase().replace(/[\s-]/g, '').replace(/O/g, '0').replace(/[IL]/g, '1'))

/** The code has 80 random bits, and is told this once. Null for someone who is not known. */
export async function issueCode(
  { tx, vault, now }: Store,
  { subject, expires_at }: z.infer<typeof CodeRequest>,
): Promise<string | null> {
  await tx.exclusive(GRAPH)
  const [person] = await rowsOf(tx, [subject])
  if (!person) return null
  const { lookup } = person
  await tx.remove(referralCodes, ['lookup', ['expires_at', '<=']], [[lookup, now]])
  if ((await tx.find(referralCodes, ['lookup'], [[lookup]])).length >= MAX_LIVE_CODES)
    throw new PulseError(
      'too_many_codes',
      `a person may have ${MAX_LIVE_CODES} codes; wait for one to expire`,
    )
  const code = base32crockford.encode(randomBytes(10)).replace(/(.{4})(?=.)/g, '$1-')
  await tx.insert(referralCodes, [{ digest: digestOf(vault, code), lookup, expires_at }])
  return code
}

export async function useCode(
  { tx, vault, now, facts }: Store,
  { subject, code }: z.infer<typeof CodeUse>,
): Promise<Referral> {
  await tx.exclusive(GRAPH)
  const referee = (await rowsOf(tx, [subject]))[0]?.lookup
  if (!referee) return { status: 'unknown_person' }
  const [issued] = await tx.find(referralCodes, ['digest'], [[digestOf(vault, code)]])
  if (!issued) return { status: 'unknown_code' }
  const { lookup, expires_at } = issued
  const links = await tx.find(referrals, ['referee'], tuplesOf([referee, lookup]))
  const earlier = links.find((link) => link.referee === referee)
  // Referring one's own referrer is referring oneself by a detour.
  if (lookup === referee || links.some(({ referrer }) => referrer === referee))
    return { status: 'self_referral' }
  if (earlier && earlier.referrer !== lookup) return { status: 'already_referred' }
  if (!earlier) {
    if (expires_at <= now) return { status: 'expired' }
    await tx.insert(referrals, [{ referee, referrer: lookup, referred_at: now }])
    await tx.insert(referralCounts, [{ lookup, count: 1 }], 'add')
  }
  const referrer = (await pseudonymsByLookup(tx, [lookup])).get(lookup) as Pseudonym
  const [counted] = await tx.find(referralCounts, ['lookup'], [[lookup]])
  const count = counted?.count ?? 0
  // A repeat may be the retry of a call whose answer, and with it these, never reached central.
  if (!earlier || now - (earlier.referred_at ?? 0) < HOUR)
    facts.push({ fact: 'referee', lookup: referee }, { fact: 'referrer', lookup, count, at: now })
  return { status: earlier ? 'repeat' : 'referred', referrer, count }
}

export async function countReferrals({ tx, now }: Store, subjects: SubjectId[]): Promise<ReferralCounts[]> {
  const lookups = (await rowsOf(tx, subjects)).map((row) => row?.lookup ?? '')
  const tuples = tuplesOf(lookups)
  const counts = new Map(
    (await tx.find(referralCounts, ['lookup'], tuples)).map((row) => [row.lookup, row.count]),
  )
  const referees = new Set((await tx.find(referrals, ['referee'], tuples)).map(({ referee }) => referee))
  const codes = (await tx.find(referralCodes, ['lookup'], tuples)).filter(
    ({ expires_at }) => expires_at > now,
  )
  return lookups.map((lookup) => ({
    referred: counts.get(lookup) ?? 0,
    was_referred: referees.has(lookup),
    live_codes: codes.filter((code) => code.lookup === lookup).length,
  }))
}

/** All that stays is that this keyed hash was once referred. */
export async function leaveGraph({ tx }: Store, lookup: string): Promise<void> {
  await tx.remove(referralCodes, ['lookup'], [[lookup]])
  await tx.remove(referralCounts, ['lookup'], [[lookup]])
  const graph = tx.on(referrals).updateTable('referrals')
  await graph.set({ referrer: null }).where('referrer', '=', lookup).execute()
  await graph.set({ referrer: null, referred_at: null }).where('referee', '=', lookup).execute()
}
