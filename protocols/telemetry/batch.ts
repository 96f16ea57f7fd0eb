import * as z from 'zod/mini'
import { Id } from '../canonical.ts'
import { formatVersion } from '../parse.ts'
import { ChannelName, Position } from '../records/registry.ts'
import { Timestamp } from '../timestamps.ts'
import { EventId, Identity, ItemIdentity, OptionalId, RealIdentity } from './ids.ts'
import { parseYesNo } from './yes-no.ts'

export { Identity }

export const MAX_BATCH_BYTES = 512 * 1024
export const MAX_BATCH_ITEMS = 1000
export const MAX_ITEM_BYTES = 64 * 1024

const isObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' && value !== null && !Array.isArray(value)

export const EventItem = z.strictObject({
  identity: ItemIdentity,
  /** The customer, workspace or site that a person belongs to. It is accepted only from a service. */
  tenant: OptionalId,
  event_type: z.string().check(z.maxLength(128)),
  event_id: EventId,
  emitted_at: z.optional(Timestamp),
  fields: z.optional(z.custom<Record<string, unknown>>(isObject, 'expected an object')),
})
export type EventItem = z.infer<typeof EventItem>

export const PurposeName = z
  .string()
  .check(z.regex(/^[a-z][a-z0-9_.-]{0,127}$/, 'expected the name of a purpose'))

export const ConsentItem = z.strictObject({
  identity: ItemIdentity,
  tenant: OptionalId,
  consent: z
    .record(PurposeName, z.boolean('expected true or false'))
    .check(
      z.refine(
        (changes) => Object.keys(changes).length >= 1 && Object.keys(changes).length <= 64,
        'expected 1 to 64 purposes',
      ),
    ),
  changed_at: z.optional(Timestamp),
  /** Distinguishes a new revocation from a redelivered one. Without it, the revocation's time is used. */
  change_id: OptionalId,
  /** Another id under which the same revocation may have been sent. */
  former_change_id: OptionalId,
  /** Set by a sender who cannot vouch for the answer. It then changes nothing once the guest has joined an account. */
  guest_only: z.optional(z.boolean()),
})
export type ConsentItem = z.infer<typeof ConsentItem>

/** One mailbox, with nothing in it that could end a header or start a second address. */
export const Email = z
  .string()
  .check(
    z.maxLength(254),
    z.regex(
      /^[^\s\p{C}@<>()[\],;:"\\]+@[^\s\p{C}@<>()[\],;:"\\/.]+(\.[^\s\p{C}@<>()[\],;:"\\/.]+)*$/u,
      'expected one address, such as ann@example.org',
    ),
  )

/** Where a service says that a person can be reached. Null removes the address. */
export const ContactItem = z.strictObject({
  identity: ItemIdentity,
  contact: z.strictObject({ email: z.nullable(Email) }),
  changed_at: z.optional(Timestamp),
})
export type ContactItem = z.infer<typeof ContactItem>

export const MAX_PROFILE_VALUES = 64

/** Personal values that messages may print, by their names in the contract's `profile`. Null removes a value. */
export const ProfileItem = z.strictObject({
  identity: ItemIdentity,
  profile: z.custom<Record<string, unknown>>(
    (values) =>
      isObject(values) && Object.keys(values).length >= 1 && Object.keys(values).length <= MAX_PROFILE_VALUES,
    `expected an object of 1 to ${MAX_PROFILE_VALUES} values`,
  ),
  changed_at: z.optional(Timestamp),
})
export type ProfileItem = z.infer<typeof ProfileItem>

/**
 * Makes another id a name of the person `identity`. `previous_id` is for a sender who does not know which kind of id
 * it has: it is taken for an account's only if Pulse knows such an account and no such guest.
 */
export const MergeItem = z.strictObject({
  identity: ItemIdentity,
  merge: z
    .strictObject({ from: z.optional(ItemIdentity), previous_id: z.optional(RealIdentity) })
    .check(
      z.refine(({ from, previous_id }) => !from !== !previous_id, 'expected either from or previous_id'),
    ),
  changed_at: z.optional(Timestamp),
})
export type MergeItem = z.infer<typeof MergeItem>

export type Item = EventItem | ConsentItem

/** A service may also give addresses and profile values, and merge people. */
export type ServiceItem = Item | ContactItem | ProfileItem | MergeItem

/** Removes the keys whose value is null or undefined. Few objects have one, and only those are copied. */
export function withoutNulls(value: unknown): unknown {
  if (!isObject(value)) return value
  for (const key in value) {
    if (value[key] == null)
      return Object.fromEntries(Object.entries(value).filter(([, each]) => each != null))
  }
  return value
}

/**
 * Picks the schema by the item's shape, so that an error speaks of one kind of item and not of all. `Event` is for a
 * caller that has compiled that schema.
 */
export function parseServiceItem(given: unknown, Event = EventItem): z.util.SafeParseResult<ServiceItem> {
  const value = withoutNulls(given)
  if (isObject(value) && 'consent' in value)
    return ConsentItem.safeParse({ ...value, consent: withoutNulls(value.consent) })
  if (isObject(value) && 'profile' in value) return ProfileItem.safeParse(value)
  if (isObject(value) && 'merge' in value) return MergeItem.safeParse(value)
  return (isObject(value) && 'contact' in value ? ContactItem : Event).safeParse(value)
}

export const StreamPosition = z
  .strictObject({
    id: z.string().check(z.regex(/^[0-9a-zA-Z_-]{1,64}$/)),
    sequence: Position,
    /** The lowest sequence for which the sender has no receipt. Central waits for nothing below it. */
    lowest: Position,
  })
  .check(z.refine(({ sequence, lowest }) => lowest <= sequence, 'lowest is above the sequence'))
export type StreamPosition = z.infer<typeof StreamPosition>

export const Batch = z.strictObject({
  version: formatVersion(1),
  network: Id,
  channel: ChannelName,
  /** Null for a batch that holds only revocations. */
  contract_id: z.nullable(Id),
  /** The time of signing. It is also the time of each event and revocation that has none of its own. */
  signed_at: Timestamp,
  /**
   * The batch's position in its stream. Without it, the batch is processed on arrival, in no order with
   * others.
   */
  stream: z.optional(StreamPosition),
  /** Items are validated one by one, so that an invalid item does not fail the batch. */
  items: z.array(z.unknown()).check(z.maxLength(MAX_BATCH_ITEMS)),
})
export type Batch = z.infer<typeof Batch>

/** Whether an item only withdraws consent. Such items need no contract, and pass a halt. */
export function isRevocation(item: ServiceItem): boolean {
  return 'consent' in item && !Object.values(item.consent).includes(true)
}

/** The part of an item that withdraws consent: the item itself, a smaller one, or nothing. */
export function revocationIn(item: ServiceItem): Item | undefined {
  if (!('consent' in item) || !Object.values(item.consent).includes(false)) return undefined
  const withdrawn = Object.entries(item.consent).filter(([, isGranted]) => !isGranted)
  return isRevocation(item) ? item : { ...item, consent: Object.fromEntries(withdrawn) }
}

/** A placeholder identity is accepted here, so that data which was once stored under it can be revoked. */
const Salvaged = z.object({
  identity: Identity,
  changed_at: z.catch(z.optional(Timestamp), undefined),
  change_id: z.catch(OptionalId, undefined),
  former_change_id: z.catch(OptionalId, undefined),
  guest_only: z.catch(z.optional(z.boolean()), true),
})

/**
 * Extracts the revocations from a malformed change of consent, however each "no" is spelled and whatever else
 * is wrong.
 */
export function salvageRevocation(value: unknown): ConsentItem | undefined {
  const withdrawn = Object.entries(isObject(value) && isObject(value.consent) ? value.consent : {})
    .filter(([, answer]) => parseYesNo(answer) === false)
    .flatMap(([purpose]) => PurposeName.safeParse(purpose.trim().toLowerCase()).data ?? [])
  const consent = ConsentItem.shape.consent.safeParse(
    Object.fromEntries(withdrawn.map((name) => [name, false])),
  ).data
  const rest = consent && Salvaged.safeParse(value).data
  return rest && { ...rest, consent }
}
