import { randomBytes } from 'node:crypto'
import * as z from 'zod'
import { toUtf8 } from '../../../protocols/bytes.ts'
import { Email } from '../../../protocols/telemetry/batch.ts'
import { mailboxOf } from './addresses.ts'
import type { IdentityCipher } from './cipher.ts'
import { type EnrolmentStatus, reserve, standings } from './enrolment.ts'
import { handleOf, SubjectId } from './identifiers.ts'
import { type OperationContext, rowsOf } from './store.ts'

// Tokens for links in mail. They are not stored anywhere, so they still work after a salt rotation or a
// restore.

const LOCATION = 'link'
const LOOKUP_BYTES = 32

/** If `address` is given, a space and the hash of its mailbox are appended to the text. */
export const LinkRequest = z.strictObject({
  subject: SubjectId,
  text: z.string().max(512),
  address: z.optional(Email),
})

export async function sealLinks(
  { tx, cipher }: OperationContext,
  requests: z.infer<typeof LinkRequest>[],
): Promise<(string | null)[]> {
  const rows = await rowsOf(
    tx,
    requests.map(({ subject }) => subject),
  )
  return requests.map(({ text: given, address }, index) => {
    const row = rows[index]
    const text = address ? `${given} ${mailboxOf(cipher, address)}` : given
    return row ? sealLinkToken(cipher, { lookup: row.lookup, text }) : null
  })
}

interface Link {
  lookup: string
  text: string
}

export function sealLinkToken(cipher: IdentityCipher, { lookup, text }: Link): string {
  const sealed = cipher.seal(Buffer.concat([Buffer.from(lookup, 'hex'), toUtf8(text)]), LOCATION)
  return Buffer.from(sealed).toString('base64url')
}

export function openLinkToken(cipher: IdentityCipher, token: string): Link | undefined {
  try {
    const bytes = cipher.unseal(Buffer.from(token, 'base64url'), LOCATION)
    return { lookup: bytes.toString('hex', 0, LOOKUP_BYTES), text: bytes.toString('utf8', LOOKUP_BYTES) }
  } catch {
    return undefined
  }
}

export type OpenedLink = Pick<EnrolmentStatus, 'handle' | 'pseudonym'> & { text: string }

/**
 * Opens link tokens. The result is null for a token that this mapping did not make, and `pseudonym` is null
 * for someone who has since been erased. Someone who was lost in a restore gets a reserved pseudonym, so that
 * their unsubscribe is kept.
 */
export async function openLinks(store: OperationContext, tokens: string[]): Promise<(OpenedLink | null)[]> {
  const opened: (OpenedLink | null)[] = []
  for (const token of tokens) {
    const link = openLinkToken(store.cipher, token)
    opened.push(link ? { ...(await holderOf(store, link.lookup)), text: link.text } : null)
  }
  return opened
}

async function holderOf(store: OperationContext, lookup: string): Promise<Omit<OpenedLink, 'text'>> {
  const [{ handle, pseudonym, tombstone }] = (await standings(store, [handleOf(lookup)])) as [EnrolmentStatus]
  if (pseudonym || tombstone) return { handle, pseudonym }
  const subject_id = `subj_${randomBytes(32).toString('hex')}` as SubjectId
  const [reserved = null] = await reserve(store, [{ handle, subject_id }])
  return { handle, pseudonym: reserved }
}
