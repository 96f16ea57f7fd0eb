import * as z from 'zod'
import { Email } from '../../../protocols/telemetry/batch.ts'
import { mailboxOf } from './addresses.ts'
import type { IdentityCipher } from './cipher.ts'
import { SubjectId } from './identifiers.ts'
import { type OperationContext, rowsOf, tuplesOf } from './store.ts'
import { contacts, optOuts } from './tables.ts'

/** A mailbox's choice about mail under one purpose. */
export const OptOutChange = z.strictObject({
  purpose: z.string().max(128),
  /** `out_unless_answered` does not change a mailbox that has ever opted out or in. */
  change: z.enum(['out', 'in', 'out_unless_answered']),
  at: z.int(),
  /** The account whose link was used. It is null if the account has been erased, or if there was no link. */
  subject: SubjectId.nullable(),
  /**
   * The mailbox, given by the hash in a link or by an address. With neither, the account's current address is
   * used.
   */
  mailbox: z.string().max(64).optional(),
  address: z.optional(Email),
})
export type OptOutChange = z.infer<typeof OptOutChange>

export interface OptOut {
  purpose: string
  at: number
  /**
   * Whether the opt-out came through this account's link, so that a later grant by the same account overrides
   * it.
   */
  is_own: boolean
}

/**
 * Returns a hash by which the account that opted out can be recognised, without tying the mailbox to the
 * account's other rows.
 */
const accountDigest = (cipher: IdentityCipher, mailbox: string, lookup: string): string =>
  cipher.hash('opt-out', mailbox, lookup)

async function currentAddress({ tx, cipher }: OperationContext, lookup: string): Promise<string | undefined> {
  const [row] = await tx.find(contacts, ['lookup', 'kind'], [[lookup, 'email']])
  return row?.sealed ? JSON.parse(cipher.unseal(row.sealed, `${lookup}/email/`).toString()) : undefined
}

/**
 * Applies an opt-out or opt-in. The caller must hold the lock on suppressions. Each change is dated after the
 * previous one, for the journal's replay.
 */
export async function changeOptOut(store: OperationContext, asked: OptOutChange): Promise<void> {
  const { tx, cipher, facts } = store
  const { purpose, change, subject } = asked
  const lookup = (await rowsOf(tx, subject ? [subject] : []))[0]?.lookup
  const address =
    asked.address ?? (lookup && !asked.mailbox ? await currentAddress(store, lookup) : undefined)
  const mailbox = address ? mailboxOf(cipher, address) : asked.mailbox
  if (!mailbox) return

  const [earlier] = await tx.find(optOuts, ['mailbox', 'purpose'], [[mailbox, purpose]])
  const account = change === 'in' ? null : accountDigest(cipher, mailbox, lookup ?? '')
  // A repeated click changes nothing, and so cannot fill the journal.
  if (account === (earlier?.account ?? null) || (earlier && change === 'out_unless_answered')) return
  const at = Math.max(asked.at, (earlier?.changed_at ?? 0) + 1)
  await tx.insert(optOuts, [{ mailbox, purpose, account, changed_at: at }], 'replace')
  facts.push({ fact: 'opt_out', mailbox, purpose, account, at })
}

/** For each account's address, the purposes that its mailbox has opted out of. */
export async function optOutsOf(
  { tx, cipher }: OperationContext,
  accounts: { lookup: string; address: string }[],
): Promise<OptOut[][]> {
  const asked = accounts.map(({ lookup, address }) => ({ lookup, mailbox: mailboxOf(cipher, address) }))
  const rows = await tx.find(optOuts, ['mailbox'], tuplesOf(asked.map(({ mailbox }) => mailbox)))
  return asked.map(({ lookup, mailbox }) =>
    rows
      .filter((row) => row.mailbox === mailbox && row.account !== null)
      .map(({ purpose, account, changed_at }) => ({
        purpose,
        at: changed_at,
        is_own: account === accountDigest(cipher, mailbox, lookup),
      })),
  )
}
