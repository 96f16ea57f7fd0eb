import * as z from 'zod'
import type { Bundle } from '../../../contracts/bundle.ts'
import type { Purpose } from '../../../contracts/privacy/purposes.ts'
import type { EventType } from '../../../contracts/telemetry/read.ts'
import { samplesEvent } from '../../../contracts/telemetry/sampling.ts'
import type { Id, Json } from '../../../protocols/canonical.ts'
import type { Downtime } from '../../../protocols/downtime.ts'
import { describeIssue } from '../../../protocols/parse.ts'
import {
  type Batch,
  type ConsentItem,
  type ContactItem,
  EventItem,
  parseServiceItem,
  salvageRevocation,
} from '../../../protocols/telemetry/batch.ts'
import { type ItemResult, inTheFuture, rejected, SAMPLED_OUT } from '../../../protocols/telemetry/receipt.ts'
import type { TokenCheck } from '../../people/devices/token-check.ts'
import type { Person } from '../../people/identity/identifiers.ts'
import { type StatedTime, TIMELESS } from '../../people/subjects/consent.ts'
import { type ValidatedProfile, validateProfile } from '../../people/subjects/profile-items.ts'
import { type ValidatedMerge, validateMerge } from './merge-items.ts'
import type { SenderClock } from './sender-clock.ts'

// Validates items as far as that is possible without the database.

export interface ValidatedEvent {
  kind: 'event'
  person: Person
  tenant?: string | undefined
  source: string
  id: string
  /** The event's type in today's contract, or in the sender's if today's does not have it. */
  type: EventType
  contract: Id
  /** Consent to all of these purposes must hold. The event is stored under the first. */
  purposes: [Purpose, ...Purpose[]]
  /** The event's time by central's clock. `statedAt` is the time that the sender gave. */
  emittedAt: number
  statedAt: number
  /** When the event's batch was signed, by the sender's clock. */
  signedAt: number
  /** How long an outage of Pulse has delayed the event, if at all. */
  waitedMs: number | undefined
  /** The event's type in the sender's contract, if that contract samples it. */
  sampled: EventType | undefined
  /** The fields in their stored form. */
  fields: Record<string, Json>
  /** The fields that today's rules may read, which for an older contract's event may be fewer. */
  readable: Record<string, Json>
}

export interface ValidatedConsent {
  kind: 'consent'
  person: Person
  tenant?: string | undefined
  source: string
  grants: string[]
  grantedAt: number
  statedGrant?: StatedTime
  revocations: string[]
  revokedAt: number
  statedRevocation?: number
  /** When the revocation was probably made. It is before `revokedAt` if a wait hid how fast the sender's clock is. */
  revocationMadeAt?: number
  revocationId: string
  /** An earlier id of the same revocation. If that one has been applied, this one is a repeat. */
  formerRevocationId?: string | undefined
  /** Whether the change is void once its id has been merged. */
  isGuestOnly?: boolean | undefined
  /** The result to report. An error in the item stops its grants, but its revocations still apply. */
  result: ItemResult
}

export interface ValidatedContact {
  kind: 'contact'
  person: Person
  email: string | null
  changedAt: number | undefined
}

export type ValidatedItem =
  | ValidatedEvent
  | ValidatedConsent
  | ValidatedContact
  | ValidatedProfile
  | ValidatedMerge
  | { kind: 'rejected'; result: ItemResult; type?: EventType | undefined }

export interface ValidationContext {
  /** The bundle that the sender used. A batch of revocations has none. */
  version: Bundle | undefined
  current: Bundle | undefined
  source: string
  /** Whom all the items are about, if they do not say so themselves. */
  person?: Person | undefined
  /** Whether the sender is a service that acts for people. */
  isBackend?: boolean | undefined
  /** Checks the consent tokens of a device's batch. */
  tokenCheck?: TokenCheck | undefined
  /** The times at which Pulse kept this batch's sender waiting. */
  downtime: Downtime
  sender: SenderClock
  now: number
}

const CompiledEvent = z.compile(EventItem)

const reject = (...args: Parameters<typeof rejected>): ValidatedItem => ({
  kind: 'rejected',
  result: rejected(...args),
})

function validateEvent(
  item: EventItem,
  { version, current, source, person, tokenCheck, downtime, sender }: ValidationContext,
): ValidatedItem {
  const type = version?.eventsByEveryName.get(item.event_type)
  if (!type || !version || !current)
    return reject('unknown_event_type', 'the contract has no such event type')
  if (current.droppedEvents.has(type.storedName))
    return reject('unknown_event_type', `the contract in force has dropped ${type.name}`)
  const today = current.eventsByEveryName.get(type.storedName) ?? type
  if (!type.allowedSources.includes(source) || !today.allowedSources.includes(source)) {
    return reject('source_not_allowed', `${type.name} may not come from the source ${source}`)
  }
  const tokenRejection = tokenCheck?.(type.purpose)
  if (tokenRejection) return { kind: 'rejected', result: tokenRejection }
  const checked = type.validate(item.fields ?? {})
  if ('problem' in checked) return reject('schema_violation', checked.problem)

  const statedAt = item.emitted_at === undefined ? sender.signedAt : Date.parse(item.emitted_at)
  if (statedAt > sender.limit) return { kind: 'rejected', result: inTheFuture('emitted_at') }
  const emittedAt = sender.correct(statedAt)

  if (!samplesEvent(type, item)) return { kind: 'rejected', result: SAMPLED_OUT }

  // An event under an older contract gets the stricter of what was promised then and what is promised now.
  const purposeOf = (name: string): Purpose =>
    (current.purposes.get(name) ?? version.purposes.get(name)) as Purpose
  const sent = type.toStored(checked.fields)
  const fields = today === type ? sent : today.keepable(sent)
  return {
    kind: 'event',
    person: person ?? item.identity,
    tenant: person ? undefined : item.tenant,
    source,
    id: item.event_id,
    type: today,
    contract: version.id,
    purposes:
      today.purpose === type.purpose
        ? [purposeOf(type.purpose)]
        : [purposeOf(type.purpose), purposeOf(today.purpose)],
    emittedAt,
    statedAt,
    signedAt: sender.signedAt,
    waitedMs: downtime.since(emittedAt) || undefined,
    sampled: type.sampleRate < 1 ? type : undefined,
    fields,
    readable: today === type ? checked.fields : today.readable(today.fromStored(fields)),
  }
}

function validateConsent(
  item: ConsentItem,
  { version, current, source, person, sender, now }: ValidationContext,
): ValidatedConsent {
  const purposes = Object.keys(item.consent)
  const grants = purposes.filter((purpose) => item.consent[purpose])
  const changedAt = item.changed_at === undefined ? undefined : Date.parse(item.changed_at)
  const unknown = purposes.find(
    (name) => current && !current.purposes.has(name) && !version?.purposes.has(name),
  )

  let flaw: ItemResult | undefined
  if (unknown) flaw = rejected('unknown_purpose', `the contract has no purpose "${unknown}"`)
  else if (grants.length > 0 && !version)
    flaw = rejected('malformed', 'a grant needs a batch with a contract_id')
  else if (grants.length > 0 && changedAt !== undefined && changedAt > sender.limit)
    flaw = inTheFuture('changed_at')
  // The time is capped, so that a date in the future does not keep the person from ever consenting again.
  const statedRevocation = Math.min(changedAt ?? sender.signedAt, sender.limit)
  return {
    kind: 'consent',
    person: person ?? item.identity,
    tenant: person ? undefined : item.tenant,
    source,
    grants: flaw ? [] : grants,
    grantedAt: sender.correct(changedAt ?? TIMELESS),
    statedGrant: {
      time: changedAt ?? TIMELESS,
      verifiedAt: sender.isRight ? now : undefined,
      queuedAt: sender.queuedAt,
    },
    revocations: purposes.filter((purpose) => !item.consent[purpose]),
    revokedAt: sender.correct(statedRevocation),
    statedRevocation,
    revocationMadeAt: sender.beforeArrival(statedRevocation),
    revocationId: item.change_id ?? String(changedAt ?? sender.signedAt),
    formerRevocationId: item.former_change_id,
    isGuestOnly: item.guest_only,
    result: flaw ?? { status: 'applied' },
  }
}

function validateContact(item: ContactItem, { version, person, sender }: ValidationContext): ValidatedItem {
  const { email } = item.contact
  const changedAt = item.changed_at === undefined ? undefined : Date.parse(item.changed_at)
  // A device could otherwise send a person's mail to any mailbox.
  if (person) return reject('source_not_allowed', 'only a service may give an address')
  if (email !== null && !version) return reject('malformed', 'an address needs a batch with a contract_id')
  if (changedAt !== undefined && changedAt > sender.limit)
    return { kind: 'rejected', result: inTheFuture('changed_at') }
  return { kind: 'contact', person: item.identity, email, changedAt: changedAt && sender.correct(changedAt) }
}

export function validateBatch(batch: Batch, context: ValidationContext): ValidatedItem[] {
  return batch.items.map((sent) => {
    // If the batch is about one person, any identity that an item gives is ignored.
    const value = context.person ? { ...(sent as object), identity: 'self' } : sent
    const { data: item, error } = parseServiceItem(value, CompiledEvent)
    if (error) {
      const revocation = salvageRevocation(value)
      const result = rejected('malformed', describeIssue(error))
      return revocation ? { ...validateConsent(revocation, context), result } : { kind: 'rejected', result }
    }
    if ('consent' in item) return validateConsent(item, context)
    if ('contact' in item) return validateContact(item, context)
    if ('profile' in item) return validateProfile(item, context)
    if ('merge' in item) return validateMerge(item, context)
    const validated = validateEvent(item, context)
    if (validated.kind === 'rejected')
      validated.type = context.version?.eventsByEveryName.get(item.event_type)
    return validated
  })
}
