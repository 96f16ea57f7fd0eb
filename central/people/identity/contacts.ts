import * as z from 'zod'
import { toUtf8 } from '../../../protocols/bytes.ts'
import { Email } from '../../../protocols/telemetry/batch.ts'
import type { Row } from '../../storage/db/table.ts'
import { digestOf, digestsOf } from './addresses.ts'
import { type Pseudonym, SubjectId } from './identifiers.ts'
import { changeOptOut, type OptOut, OptOutChange, optOutsOf } from './opt-outs.ts'
import { type OperationContext, pseudonymsByLookup, rowsOf, tuplesOf } from './store.ts'
import { contacts, suppressions } from './tables.ts'

export const MAX_PUSH_SLOTS = 64

export const PushSubscription = z.object({
  endpoint: z.url({ protocol: /^https?$/ }).max(2048),
  keys: z.object({ p256dh: z.string().max(256), auth: z.string().max(64) }),
})
export type PushSubscription = z.infer<typeof PushSubscription>

const common = { subject: SubjectId, changed_at: z.int().optional() }

/**
 * A change of a contact. A null `address` removes it. A person has one mail address, and one push
 * subscription in each slot.
 */
export const ContactChange = z.discriminatedUnion('kind', [
  z.strictObject({ ...common, kind: z.literal('email'), address: z.nullable(Email) }),
  z.strictObject({
    ...common,
    kind: z.literal('push'),
    slot: z.string().min(1).max(128),
    address: PushSubscription.nullable(),
  }),
])
export type ContactChange = z.infer<typeof ContactChange>
export type ContactOutcome = 'applied' | 'outdated' | 'unknown' | 'too_many'

export interface Contacts {
  /**
   * `suppressed` is the reason why nothing may be sent to the address. `opt_outs` is left out if there are
   * none.
   */
  email: { address: string; suppressed: string | null; opt_outs?: OptOut[] } | null
  push: { slot: string; address: PushSubscription; suppressed: string | null }[]
}

/** A mailbox, or the endpoint of a push subscription. */
export const Address = z.string().min(1).max(2048)
const AddressSuppression = z.strictObject({
  address: Address,
  /** A null reason lifts the suppression. */
  reason: z.enum(['bounce', 'complaint', 'gone']).nullable(),
})

/**
 * Stops or allows everything that goes to an address, or the mail that goes to a mailbox under one purpose.
 */
export const Suppression = z.union([AddressSuppression, OptOutChange])

type ContactRow = Row<typeof contacts>

const locationOf = ({ lookup, kind, slot }: Pick<ContactRow, 'lookup' | 'kind' | 'slot'>): string =>
  `${lookup}/${kind}/${slot}`

/**
 * Applies changes of contacts by the same rules as consent: a removal always applies, only a later address
 * undoes it, and a change without a time counts as the oldest.
 */
export async function setContacts(
  { tx, cipher, now, facts }: OperationContext,
  changes: ContactChange[],
): Promise<ContactOutcome[]> {
  const people = await rowsOf(
    tx,
    changes.map(({ subject }) => subject),
    true,
  )
  const rows = await tx.find(contacts, ['lookup'], tuplesOf(people.flatMap((row) => row?.lookup ?? [])))
  const stored = new Map(rows.map((row) => [locationOf(row), row]))
  const written = new Map<string, ContactRow>()

  const outcomes = changes.map((change, index): ContactOutcome => {
    const lookup = people[index]?.lookup
    if (!lookup) return 'unknown'
    const { kind, address, changed_at = -Infinity } = change
    const key = { lookup, kind, slot: kind === 'push' ? change.slot : '' }
    const location = locationOf(key)
    const earlier = stored.get(location)
    const storedAt = earlier?.changed_at ?? -Infinity
    if (address && changed_at < storedAt) return 'outdated'
    // This is the earliest time that outdates the stored address, so that the item which set it cannot set it
    // again.
    const past = Math.max(storedAt + (earlier?.sealed ? 1 : 0), Number.MIN_SAFE_INTEGER)
    const time = Math.max(changed_at, kind === 'email' && !address ? past : storedAt)
    if (address && kind === 'push' && !earlier?.sealed) {
      const inUse = [...stored.values()].filter((row) => row.lookup === lookup && row.slot && row.sealed)
      if (inUse.length >= MAX_PUSH_SLOTS) return 'too_many'
    }
    const row = {
      ...key,
      digest: address && digestOf(cipher, typeof address === 'string' ? address : address.endpoint),
      sealed: address ? cipher.seal(toUtf8(JSON.stringify(address)), location) : null,
      changed_at: Number.isFinite(time) ? time : null,
    }
    const isRemoval = !address && (kind === 'email' || earlier?.sealed)
    const isMove = kind === 'email' && earlier?.digest && earlier.digest !== row.digest && changed_at >= past
    if (isRemoval || isMove)
      facts.push({ fact: 'removal', ...key, before: isRemoval ? Math.max(time, past) : past, at: now })
    stored.set(location, row)
    written.set(location, row)
    return 'applied'
  })
  await tx.insert(contacts, [...written.values()], 'replace')
  return outcomes
}

export async function contactsOf(store: OperationContext, subjects: SubjectId[]): Promise<Contacts[]> {
  const { tx, cipher } = store
  const lookups = (await rowsOf(tx, subjects)).map((row) => row?.lookup ?? '')
  const rows = (await tx.find(contacts, ['lookup'], tuplesOf(lookups))).flatMap((row) => {
    if (!row.sealed) return []
    const address = JSON.parse(cipher.unseal(row.sealed, locationOf(row)).toString())
    return { ...row, address, digests: digestsOf(cipher, row.kind === 'email' ? address : address.endpoint) }
  })
  const suppressionRows = await tx.find(
    suppressions,
    ['digest'],
    tuplesOf(rows.flatMap(({ digests }) => digests)),
  )
  const reasons = new Map(suppressionRows.map(({ digest, reason }) => [digest, reason]))
  const mailboxes = rows.filter(({ kind }) => kind === 'email')
  const optOuts = await optOutsOf(store, mailboxes)
  const found = new Map(lookups.map((lookup): [string, Contacts] => [lookup, { email: null, push: [] }]))
  for (const row of rows) {
    const { lookup, kind, slot, address, digests } = row
    const theirs = found.get(lookup) as Contacts
    const suppressed = digests.map((digest) => reasons.get(digest)).find(Boolean) ?? null
    const opt_outs = optOuts[mailboxes.indexOf(row)] ?? []
    if (kind === 'email') theirs.email = { address, suppressed, ...(opt_outs.length > 0 && { opt_outs }) }
    else theirs.push.push({ slot, address, suppressed })
  }
  return lookups.map((lookup) => found.get(lookup) as Contacts)
}

/** Returns all the owners of each address, since a family may share a mailbox. */
export async function ownersOf(
  { tx, cipher }: OperationContext,
  addresses: string[],
): Promise<Pseudonym[][]> {
  const spellings = addresses.map((address) => digestsOf(cipher, address))
  const rows = await tx.find(contacts, ['digest'], tuplesOf(spellings.flat()), {
    columns: ['digest', 'lookup'],
  })
  const people = await pseudonymsByLookup(
    tx,
    rows.map(({ lookup }) => lookup),
  )
  return spellings.map((digests) => {
    const theirs = rows.filter(({ digest }) => digests.includes(digest ?? ''))
    return [...new Set(theirs.flatMap(({ lookup }) => people.get(lookup) ?? []))]
  })
}

/**
 * Applies suppressions and opt-outs. Each change is dated after the previous one, so that a replay of the
 * journal can tell which is the latest.
 */
export async function suppress(
  store: OperationContext,
  changes: z.infer<typeof Suppression>[],
): Promise<null> {
  const { tx, cipher, now, facts } = store
  await tx.exclusive(suppressions.name)
  const last = new Map<string, string | null>()
  for (const change of changes) {
    if ('purpose' in change) await changeOptOut(store, change)
    else for (const digest of digestsOf(cipher, change.address)) last.set(digest, change.reason)
  }
  for (const [digest, reason] of last) {
    const [earlier] = await tx.find(suppressions, ['digest'], [[digest]])
    if (!earlier && !reason) continue
    const at = Math.max(now, (earlier?.changed_at ?? 0) + 1)
    await tx.insert(suppressions, [{ digest, reason, changed_at: at }], 'replace')
    facts.push({ fact: 'suppression', digest, reason, at })
  }
  return null
}
