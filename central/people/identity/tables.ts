import { createTables, type DatabaseSchema } from '../../storage/db/schema.ts'
import { table } from '../../storage/db/table.ts'
import { tombstones } from './tombstones.ts'

/** `lookup` is a keyed hash of the identity. `sealed` holds the person's secret and the identity. */
export const identities = table(
  'identities',
  { lookup: 'text', subject_id: 'text', generation: 'integer', sealed: 'bytes' },
  ['lookup'],
  { columns: ['subject_id'], unique: true },
)

/** Every pseudonym of each person whom a rotation has renamed. Each of them still resolves. */
export const pseudonyms = table(
  'pseudonyms',
  { subject_id: 'text', lookup: 'text', generation: 'integer' },
  ['subject_id'],
  { columns: ['lookup'] },
)

/** The marketing ids that have been handed out, so that they can be resolved again. */
export const marketingIds = table('marketing_ids', { lookup: 'text', marketing_id: 'text' }, ['lookup'], {
  columns: ['marketing_id'],
})

export const salts = table(
  'salt_generations',
  { generation: 'integer', sealed: 'bytes', created_at: 'integer' },
  ['generation'],
)

/**
 * `digest` is a keyed hash of the address. A removed address leaves its time behind, so that an older import
 * does not bring it back.
 */
export const contacts = table(
  'contacts',
  { lookup: 'text', kind: 'text', slot: 'text', digest: 'text?', sealed: 'bytes?', changed_at: 'integer?' },
  ['lookup', 'kind', 'slot'],
  { columns: ['digest'] },
)

/**
 * `purpose` is the one under which the value was stored. A removed value leaves its time behind, as an address does.
 * `recorded_at` is by identity mapping's clock, and `changed_at` by the sender's.
 */
export const profiles = table(
  'profiles',
  {
    lookup: 'text',
    name: 'text',
    purpose: 'text',
    sealed: 'bytes?',
    changed_at: 'integer?',
    recorded_at: 'integer',
  },
  ['lookup', 'name'],
)

/**
 * A suppression belongs to the address and not to a person, so that neither an import nor an erasure lifts
 * it.
 */
export const suppressions = table(
  'suppressions',
  { digest: 'text', reason: 'text?', changed_at: 'integer' },
  ['digest'],
)

/**
 * The mailboxes, by keyed hash, that want no mail under a purpose, whichever accounts have them now or later.
 * `account` identifies the account whose link was used, and is null once the mailbox has opted in again.
 */
export const optOuts = table(
  'opt_outs',
  { mailbox: 'text', purpose: 'text', account: 'text?', changed_at: 'integer' },
  ['mailbox', 'purpose'],
)

export const referralCodes = table(
  'referral_codes',
  { digest: 'text', lookup: 'text', expires_at: 'integer' },
  ['digest'],
  { columns: ['lookup'] },
)

/** An erasure of either side empties the row but keeps it, so that nobody is referred twice. */
export const referrals = table(
  'referrals',
  { referee: 'text', referrer: 'text?', referred_at: 'integer?' },
  ['referee'],
  { columns: ['referrer'] },
)

/**
 * The counts are kept apart from the graph, so that a referee's erasure does not reopen a limit on rewards.
 */
export const referralCounts = table('referral_counts', { lookup: 'text', count: 'integer' }, ['lookup'])

/** The merged ids whose referrals have been moved, which must happen only once. */
export const absorbed = table('absorbed', { lookup: 'text' }, ['lookup'])

export const accesses = table(
  'access_audit',
  {
    position: 'serial',
    at: 'integer',
    caller: 'text',
    operation: 'text',
    reason: 'text',
    count: 'integer',
    outcome: 'text',
  },
  ['position'],
  { columns: ['at'] },
)

/**
 * This table has a row from when identity mapping is restored by itself until central has replayed its
 * journal.
 */
export const restores = table('restores', { taken_at: 'integer' }, ['taken_at'])

export const identitySchema: DatabaseSchema = {
  name: 'identity',
  migrations: [
    createTables(identities, pseudonyms, marketingIds, salts, tombstones, contacts, suppressions),
    createTables(referralCodes, referrals, referralCounts, accesses, restores),
    createTables(optOuts),
    createTables(profiles),
    createTables(absorbed),
  ],
}
