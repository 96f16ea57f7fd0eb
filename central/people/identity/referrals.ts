import { randomBytes } from 'node:crypto'
import { base32crockford } from '@scure/base'
import * as z from 'zod'
import { PulseError } from '../../../protocols/errors.ts'
import { HOUR, instant } from '../../../protocols/time.ts'
import type { Transaction } from '../../storage/db/database.ts'
import type { Row } from '../../storage/db/table.ts'
import type { IdentityCipher } from './cipher.ts'
import { type Pseudonym, SubjectId } from './identifiers.ts'
import { type OperationContext, pseudonymsByLookup, rowsOf } from './store.ts'
import { referralCodes, referralCounts, referrals } from './tables.ts'

/**
 * The lock that serialises changes of the referral graph, including erasures. Take it before locking any
 * person's row.
 */
export const REFERRAL_GRAPH_LOCK = 'referrals'
export const MAX_LIVE_CODES = 100
/**
 * This bounds the search for a ring of referrals. Closing a longer ring would gain its members one referral
 * in a hundred.
 */
const LONGEST_RING = 100

export const CodeRequest = z.strictObject({ subject: SubjectId, expires_at: z.int() })
export const CodeUse = z.strictObject({ subject: SubjectId, code: z.string().max(64) })

export type Referral =
  /** `repeat` means the same pair again. `count` is how many people the referrer has ever referred. */
  | { status: 'referred' | 'repeat'; referrer: Pseudonym; count: number }
  | { status: 'unknown_person' | 'unknown_code' | 'expired' | 'self_referral' | 'already_referred' }

/** People type codes, so case, dashes and the letters that look like digits make no difference. */
const digestOf = (cipher: IdentityCipher, code: string): string =>
  cipher.hash('referral', code.toUpperCase().replace(/[\s-]/g, '').replace(/O/g, '0').replace(/[IL]/g, '1'))

async function linkOf(tx: Transaction, referee: string): Promise<Row<typeof referrals> | undefined> {
  return (await tx.find(referrals, ['referee'], [[referee]]))[0]
}

async function countOf(tx: Transaction, referrer: string): Promise<number> {
  return (await tx.find(referralCounts, ['lookup'], [[referrer]]))[0]?.count ?? 0
}

/**
 * Whether a referral would close a ring. Being referred by someone whom one brought in, through however many
 * others, counts as referring oneself.
 */
async function leadsBackTo(tx: Transaction, referrer: string, referee: string): Promise<boolean> {
  if (referrer === referee) return true
  if ((await countOf(tx, referee)) === 0) return false
  let above: string | null | undefined = referrer
  for (let size = 1; above && above !== referee && size < LONGEST_RING; size++)
    above = (await linkOf(tx, above))?.referrer
  return above === referee
}

/**
 * Issues a code with 80 random bits. Only its hash is stored, so it cannot be shown again. Returns null for
 * an unknown person.
 */
export async function issueCode(
  { tx, cipher, now }: OperationContext,
  { subject, expires_at }: z.infer<typeof CodeRequest>,
): Promise<string | null> {
  await tx.exclusive(REFERRAL_GRAPH_LOCK)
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
  await tx.insert(referralCodes, [{ digest: digestOf(cipher, code), lookup, expires_at }])
  return code
}

export async function useCode(
  { tx, cipher, now, facts }: OperationContext,
  { subject, code }: z.infer<typeof CodeUse>,
): Promise<Referral> {
  await tx.exclusive(REFERRAL_GRAPH_LOCK)
  const referee = (await rowsOf(tx, [subject]))[0]?.lookup
  if (!referee) return { status: 'unknown_person' }
  const [issued] = await tx.find(referralCodes, ['digest'], [[digestOf(cipher, code)]])
  if (!issued) return { status: 'unknown_code' }
  const { lookup, expires_at } = issued
  if (await leadsBackTo(tx, lookup, referee)) return { status: 'self_referral' }
  const earlier = await linkOf(tx, referee)
  if (earlier && earlier.referrer !== lookup) return { status: 'already_referred' }
  if (!earlier) {
    if (expires_at <= now) return { status: 'expired' }
    await tx.insert(referrals, [{ referee, referrer: lookup, referred_at: now }])
    await tx.insert(referralCounts, [{ lookup, count: 1 }], 'add')
  }
  const referrer = (await pseudonymsByLookup(tx, [lookup])).get(lookup) as Pseudonym
  const count = await countOf(tx, lookup)
  // A recent repeat may be the retry of a call whose answer, with these facts, never reached central.
  if (!earlier || now - (earlier.referred_at ?? 0) < HOUR)
    facts.push({ fact: 'referee', lookup: referee }, { fact: 'referrer', lookup, count, at: now })
  return { status: earlier ? 'repeat' : 'referred', referrer, count }
}

export interface OwnReferrals {
  referred: number
  was_referred_at: string | null
  codes_expire_at: string[]
}

/** Describes a person's referrals. The other side of a referral is another person, and is not named. */
export async function referralsOf(tx: Transaction, lookup: string): Promise<OwnReferrals> {
  const referredAt = (await linkOf(tx, lookup))?.referred_at
  const codes = await tx.find(referralCodes, ['lookup'], [[lookup]])
  return {
    referred: await countOf(tx, lookup),
    was_referred_at: referredAt ? instant(referredAt) : null,
    codes_expire_at: codes.map(({ expires_at }) => instant(expires_at)),
  }
}

/**
 * Gives a person the codes and referrals of an id that was merged into them. If either was referred, the person
 * counts as referred. The caller must hold the graph's lock.
 */
export async function joinInGraph(
  { tx, now, facts }: OperationContext,
  from: string,
  into: string,
): Promise<void> {
  await tx
    .on(referralCodes)
    .updateTable('referral_codes')
    .set({ lookup: into })
    .where('lookup', '=', from)
    .execute()
  const graph = tx.on(referrals).updateTable('referrals')
  await graph.set({ referrer: into }).where('referrer', '=', from).execute()
  const link = await linkOf(tx, from)
  if (link) {
    await tx.insert(referrals, [{ ...link, referee: into }], 'keep')
    await graph.set({ referrer: null, referred_at: null }).where('referee', '=', from).execute()
    facts.push({ fact: 'referee', lookup: into })
  }
  await graph.set({ referrer: null }).where('referee', '=', into).where('referrer', '=', into).execute()

  const count = await countOf(tx, from)
  if (count === 0) return
  await tx.insert(referralCounts, [{ lookup: into, count }], 'add')
  await tx.remove(referralCounts, ['lookup'], [[from]])
  facts.push({ fact: 'referrer', lookup: into, count: await countOf(tx, into), at: now })
}

/** Removes a person from the referral graph. All that remains is that their keyed hash was once referred. */
export async function leaveGraph({ tx }: OperationContext, lookup: string): Promise<void> {
  await tx.remove(referralCodes, ['lookup'], [[lookup]])
  await tx.remove(referralCounts, ['lookup'], [[lookup]])
  const graph = tx.on(referrals).updateTable('referrals')
  await graph.set({ referrer: null }).where('referrer', '=', lookup).execute()
  await graph.set({ referrer: null, referred_at: null }).where('referee', '=', lookup).execute()
}
