import * as z from 'zod'
import { toUtf8 } from '../../protocols/bytes.ts'
import { Email } from '../../protocols/telemetry/batch.ts'
import type { Row } from '../db/table.ts'
import { type Pseudonym, SubjectId } from './names.ts'
import { pseudonymsByLookup, rowsOf, type Store, tuplesOf } from './store.ts'
import { contacts, suppressions } from './tables.ts'
import type { Vault } from './vault.ts'

export const MAX_PUSH_SLOTS = 64

export const PushSubscription = z.object({
  endpoint: z.url({ protocol: /^https?$/ }).max(2048),
  keys: z.object({ p256dh: z.string().max(256), auth: z.string().max(64) }),
})
export type PushSubscription = z.infer<typeof PushSubscription>

const common = { subject: SubjectId, changed_at: z.int().optional() }

/** A null `address` removes it. A person has one mailbox, and a push subscription in each slot. */
export const ContactChange = z.discriminatedUnion('kind', [
  z.strictObject({ ...common, kind: z.literal('email'), address: Email.nullable() }),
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
  /** `suppressed` is the reason why nothing may be sent there. */
  email: { address: string; suppressed: string | null } | null
  push: { slot: string; address: PushSubscription; suppressed: string | null }[]
}

/** A mailbox, or the endpoint of a push subscription. */
export const Address = z.string().min(1).max(2048)
export const Suppression = z.strictObject({
  address: Address,
  /** Null lifts it. */
  reason: z.enum(['bounce', 'complaint', 'gone']).nullable(),
})

type ContactRow = Row<typeof contacts>

/** A mailbox comes back from providers in any case. An endpoint's path is exact. */
const digestOf = (vault: Vault, address: string): string =>
  vault.hash('address', /^https?:\/\//.test(address) ? address : address.trim().toLowerCase())

const placeOf = ({ lookup, kind, slot }: Pick<ContactRow, 'lookup' | 'kind' | 'slot'>): string =>
  `${lookup}/${kind}/${slot}`

/** As with consent, a removal always applies, only a later address undoes it, and one without a time is the oldest. */
export async function setContacts(
  { tx, vault, now, facts }: Store,
  changes: ContactChange[],
): Promise<ContactOutcome[]> {
  const people = await rowsOf(
    tx,
    changes.map(({ subject }) => subject),
    true,
  )
  const rows = await tx.find(contacts, ['lookup'], tuplesOf(people.flatMap((row) => row?.lookup ?? [])))
  const held = new Map(rows.map((row) => [placeOf(row), row]))
  const written = new Map<string, ContactRow>()

  const outcomes = changes.map((change, index): ContactOutcome => {
    const lookup = people[index]?.lookup
    if (!lookup) return 'unknown'
    const { kind, address, changed_at = -Infinity } = change
    const key = { lookup, kind, slot: kind === 'push' ? change.slot : '' }
    const place = placeOf(key)
    const earlier = held.get(place)
    const heldAt = earlier?.changed_at ?? -Infinity
    if (address && changed_at < heldAt) return 'outdated'
    // The earliest time that outdates the address held, so that the line which gave it cannot give it again.
    const past = Math.max(heldAt + (earlier?.sealed ? 1 : 0), Number.MIN_SAFE_INTEGER)
    const time = Math.max(changed_at, kind === 'email' && !address ? past : heldAt)
    if (address && kind === 'push' && !earlier?.sealed) {
      const inUse = [...held.values()].filter((row) => row.lookup === lookup && row.slot && row.sealed)
      if (inUse.length >= MAX_PUSH_SLOTS) return 'too_many'
    }
    const row = {
      ...key,
      digest: address && digestOf(vault, typeof address === 'string' ? address : address.endpoint),
      sealed: address ? vault.seal(toUtf8(JSON.stringify(address)), place) : null,
      changed_at: Number.isFinite(time) ? time : null,
    }
    const isRemoval = !address && (kind === 'email' || earlier?.sealed)
    const isMove = kind === 'email' && earlier?.digest && earlier.digest !== row.digest && changed_at >= past
    if (isRemoval || isMove)
      facts.push({ fact: 'removal', ...key, before: isRemoval ? Math.max(time, past) : past, at: now })
    held.set(place, row)
    written.set(place, row)
    return 'applied'
  })
  await tx.insert(contacts, [...written.values()], 'replace')
  return outcomes
}

export async function contactsOf({ tx, vault }: Store, subjects: SubjectId[]): Promise<Contacts[]> {
  const lookups = (await rowsOf(tx, subjects)).map((row) => row?.lookup ?? '')
  const rows = await tx.find(contacts, ['lookup'], tuplesOf(lookups))
  const barred = await tx.find(suppressions, ['digest'], tuplesOf(rows.flatMap(({ digest }) => digest ?? [])))
  const reasons = new Map<string | null, string | null>(barred.map(({ digest, reason }) => [digest, reason]))
  const found = new Map(lookups.map((lookup): [string, Contacts] => [lookup, { email: null, push: [] }]))
  for (const row of rows) {
    if (!row.sealed) continue
    const address = JSON.parse(vault.unseal(row.sealed, placeOf(row)).toString())
    const [theirs, suppressed] = [found.get(row.lookup) as Contacts, reasons.get(row.digest) ?? null]
    if (row.kind === 'email') theirs.email = { address, suppressed }
    else theirs.push.push({ slot: row.slot, address, suppressed })
  }
  return lookups.map((lookup) => found.get(lookup) as Contacts)
}

/** For each address, all who have it: a family may share a mailbox. */
export async function ownersOf({ tx, vault }: Store, addresses: string[]): Promise<Pseudonym[][]> {
  const digests = addresses.map((address) => digestOf(vault, address))
  const rows = await tx.find(contacts, ['digest'], tuplesOf(digests), { columns: ['digest', 'lookup'] })
  const people = await pseudonymsByLookup(
    tx,
    rows.map(({ lookup }) => lookup),
  )
  return digests.map((digest) => [
    ...new Set(rows.filter((row) => row.digest === digest).flatMap(({ lookup }) => people.get(lookup) ?? [])),
  ])
}

/** Each change is dated after the last, so that the journal's replay can tell which stands. */
export async function suppress(
  { tx, vault, now, facts }: Store,
  changes: z.infer<typeof Suppression>[],
): Promise<null> {
  const last = new Map(changes.map(({ address, reason }) => [digestOf(vault, address), reason]))
  await tx.exclusive(suppressions.name)
  for (const [digest, reason] of last) {
    const [earlier] = await tx.find(suppressions, ['digest'], [[digest]])
    if (!earlier && !reason) continue
    const at = Math.max(now, (earlier?.changed_at ?? 0) + 1)
    await tx.insert(suppressions, [{ digest, reason, changed_at: at }], 'replace')
    facts.push({ fact: 'suppression', digest, reason, at })
  }
  return null
}
