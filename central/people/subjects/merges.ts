import type { Transaction } from '../../storage/db/database.ts'
import { type Row, table } from '../../storage/db/table.ts'

/**
 * A row for each id that has been merged into another person. Identity mapping goes on giving that id its own
 * pseudonym, and only this table leads from there to the person, so a merge commits in one database. A row always
 * names the end of a chain of merges.
 */
export const merges = table(
  'merges',
  {
    // The merged id's first pseudonym, the key of its real subject, and its handle in identity mapping.
    origin: 'text',
    former_key: 'integer',
    handle: 'text',
    // This is 1 for an anonymous id.
    is_guest: 'integer',
    // The consent that had been given under the id.
    consent: 'text',
    // The person's real subject, first pseudonym and handle.
    subject: 'integer',
    into_origin: 'text',
    into_handle: 'text',
    // What was dated up to this time was said of the id alone, and not of the person.
    merged_at: 'integer',
    // This is 0 until identity mapping has moved the id's referrals and deleted its address and profile.
    is_settled: 'integer',
  },
  ['origin'],
  { columns: ['subject'] },
  { columns: ['is_settled'] },
)
export type MergeRow = Row<typeof merges>

/** Returns the rows of those of the given first pseudonyms that have been merged. */
export function mergesFrom(tx: Transaction, origins: Iterable<string>): Promise<MergeRow[]> {
  return tx.find(
    merges,
    ['origin'],
    Array.from(new Set(origins), (origin) => [origin]),
  )
}

/** Returns the rows of the ids that have been merged into the given subjects. */
export function mergesInto(tx: Transaction, subjects: readonly { key: number }[]): Promise<MergeRow[]> {
  return tx.find(
    merges,
    ['subject'],
    Array.from(new Set(subjects.map(({ key }) => key)), (key) => [key]),
  )
}
