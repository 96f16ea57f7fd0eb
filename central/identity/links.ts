import * as z from 'zod'
import { toUtf8 } from '../../protocols/bytes.ts'
import { type Pseudonym, SubjectId } from './names.ts'
import { pseudonymsByLookup, rowsOf, type Store } from './store.ts'
import type { Vault } from './vault.ts'

// Tokens for links in mail. They are stored nowhere, and so outlast a new salt and a restore.

const PLACE = 'link'
const LOOKUP_BYTES = 32

export const LinkRequest = z.strictObject({ subject: SubjectId, text: z.string().max(512) })

export async function sealLinks(
  { tx, vault }: Store,
  requests: z.infer<typeof LinkRequest>[],
): Promise<(string | null)[]> {
  const rows = await rowsOf(
    tx,
    requests.map(({ subject }) => subject),
  )
  return requests.map(({ text }, index) => {
    const row = rows[index]
    if (!row) return null
    const sealed = vault.seal(Buffer.concat([Buffer.from(row.lookup, 'hex'), toUtf8(text)]), PLACE)
    return Buffer.from(sealed).toString('base64url')
  })
}

function open(vault: Vault, token: string): { lookup: string; text: string } | undefined {
  try {
    const bytes = vault.unseal(Buffer.from(token, 'base64url'), PLACE)
    return { lookup: bytes.toString('hex', 0, LOOKUP_BYTES), text: bytes.toString('utf8', LOOKUP_BYTES) }
  } catch {
    return undefined
  }
}

/** Null for a token that is not ours. `pseudonym` is null for someone who has since been erased. */
export async function openLinks(
  { tx, vault }: Store,
  tokens: string[],
): Promise<({ pseudonym: Pseudonym | null; text: string } | null)[]> {
  const links = tokens.map((token) => open(vault, token))
  const people = await pseudonymsByLookup(
    tx,
    links.flatMap((link) => link?.lookup ?? []),
  )
  return links.map((link) => (link ? { pseudonym: people.get(link.lookup) ?? null, text: link.text } : null))
}
