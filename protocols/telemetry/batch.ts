import * as z from 'zod'
import { Id } from '../canonical.ts'
import { formatVersion } from '../parse.ts'
import { ChannelName, Position } from '../records/registry.ts'
import { Rfc3339 } from '../time.ts'

export const MAX_BATCH_BYTES = 512 * 1024
export const MAX_BATCH_ITEMS = 1000
export const MAX_ITEM_BYTES = 64 * 1024

/** Text that Pulse compares and never interprets. Databases refuse NUL, and UTF-8 a lone surrogate. */
const Opaque = z
  .string()
  .regex(/^[^\p{Cc}\p{Cs}]{1,256}$/u, 'expected 1 to 256 characters, and no control characters')

/** Who a person is to the product. Only identity mapping may keep one. */
export const Identity = Opaque.brand<'Identity'>()
export type Identity = z.infer<typeof Identity>

/** The customer, workspace or site that a person belongs to. Only a service's word for it counts. */
export const Tenant = Opaque

const isObject = (value: unknown): boolean =>
  typeof value === 'object' && value !== null && !Array.isArray(value)

const has = (value: unknown, key: string): boolean => isObject(value) && key in (value as object)

export const EventItem = z.strictObject({
  identity: Identity,
  tenant: Tenant.optional(),
  event_type: z.string().max(128),
  event_id: Opaque,
  emitted_at: Rfc3339.optional(),
  fields: z.custom<Record<string, unknown>>(isObject, 'expected an object').optional(),
})
export type EventItem = z.infer<typeof EventItem>

export const PurposeName = z.string().regex(/^[a-z][a-z0-9_.-]{0,127}$/, 'expected the name of a purpose')

export const ConsentItem = z.strictObject({
  identity: Identity,
  tenant: Tenant.optional(),
  consent: z
    .record(PurposeName, z.boolean())
    .refine(
      (changes) => Object.keys(changes).length >= 1 && Object.keys(changes).length <= 64,
      'expected 1 to 64 purposes',
    ),
  changed_at: Rfc3339.optional(),
  /** Tells a revocation from its redelivery. Without it, the revocation's time does. */
  change_id: Opaque.optional(),
})
export type ConsentItem = z.infer<typeof ConsentItem>

/** One mailbox, with nothing in it that could end a header or start a second address. */
export const Email = z
  .string()
  .max(254)
  .regex(
    /^[^\s\p{C}@<>()[\],;:"\\]+@[^\s\p{C}@<>()[\],;:"\\/.]+(\.[^\s\p{C}@<>()[\],;:"\\/.]+)*$/u,
    'expected one address, such as ann@example.org',
  )

/** Where a service says that a person can be reached. Null removes the address. */
export const ContactItem = z.strictObject({
  identity: Identity,
  contact: z.strictObject({ email: Email.nullable() }),
  changed_at: Rfc3339.optional(),
})
export type ContactItem = z.infer<typeof ContactItem>

export type Item = EventItem | ConsentItem

/** Picks the schema by the item's shape, so that an error speaks of one kind of item and not of all. */
function parseItem(value: unknown, Event: typeof EventItem): z.ZodSafeParseResult<Item> {
  return (has(value, 'consent') ? ConsentItem : Event).safeParse(value)
}

/** A service may also give addresses. */
export type ServiceItem = Item | ContactItem

/** `Event` is for a caller that has compiled that schema. */
export function parseServiceItem(value: unknown, Event = EventItem): z.ZodSafeParseResult<ServiceItem> {
  return has(value, 'contact') && !has(value, 'consent')
    ? ContactItem.safeParse(value)
    : parseItem(value, Event)
}

export const StreamPosition = z
  .strictObject({
    id: z.string().regex(/^[0-9a-zA-Z_-]{1,64}$/),
    sequence: Position,
    /** The lowest sequence for which the sender has no receipt. Central waits for nothing below it. */
    lowest: Position,
  })
  .refine(({ sequence, lowest }) => lowest <= sequence, 'lowest is above the sequence')
export type StreamPosition = z.infer<typeof StreamPosition>

export const Batch = z.strictObject({
  version: formatVersion(1),
  network: Id,
  channel: ChannelName,
  /** Null for a batch that holds only revocations. */
  contract_id: Id.nullable(),
  /** Also the time of each event and revocation that gives none. */
  signed_at: Rfc3339,
  /** Without it, the batch is handled as it arrives, in no order with others. */
  stream: StreamPosition.optional(),
  /** Parsed one by one, so that a bad item costs only itself. */
  items: z.array(z.unknown()).max(MAX_BATCH_ITEMS),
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

/** What can be saved of a malformed change of consent. A wrong date must not cost a person their "no". */
export function salvageRevocation(value: unknown): ConsentItem | undefined {
  const { identity, consent, change_id } = (isObject(value) ? value : {}) as Record<string, unknown>
  const withdrawn = Object.entries(isObject(consent) ? (consent as object) : {}).filter(
    ([purpose, answer]) => answer === false && PurposeName.safeParse(purpose).success,
  )
  const rest = { identity, change_id: Opaque.safeParse(change_id).data }
  return ConsentItem.safeParse({ ...rest, consent: Object.fromEntries(withdrawn) }).data
}
