import type { Bundle } from '../../../../contracts/bundle.ts'
import type { StatementItem } from '../../../../protocols/telemetry/gateway.ts'
import { CLOCK_TOLERANCE, instant } from '../../../../protocols/time.ts'
import type { EnrolmentStatus } from '../../../people/identity/enrolment.ts'
import type { Consent } from '../../../people/subjects/consent.ts'
import type { Statement } from './items.ts'
import { type Said, type SenderMemory, shortDigest } from './sender-memory.ts'

// Finds what is new in a statement, and says it in ordinary items. What a sender says for the first time goes without
// a time, so that it undoes no revocation, erasure or newer value. Only a change of its own carries one.

/** One value among a statement's traits. */
export interface Trait {
  name: string
  value: unknown
  purpose?: string
  /** For the field of an event type that records traits. */
  field?: { type: string; name: string; isRequired: boolean }
}

/** Lists the traits that the sender's bundle declares. */
export function traitsIn(
  { email, profile = {}, traits = {} }: StatementItem,
  bundle: Bundle | undefined,
): Trait[] {
  if (!bundle) return []
  const found: Trait[] = email === undefined ? [] : [{ name: 'email', value: email }]
  for (const [name, value] of Object.entries(profile)) {
    const purpose = bundle.profile.get(name)?.purpose
    if (purpose) found.push({ name: `profile.${name}`, value, purpose })
  }
  for (const [type, fields] of Object.entries(traits)) {
    const declared = bundle.eventsByEveryName.get(type)
    for (const { storedName: name, required: isRequired, pii } of declared?.fields.values() ?? []) {
      if (pii || !Object.hasOwn(fields, name)) continue
      const field = { type, name, isRequired }
      found.push({ name: `event.${type}.${name}`, value: fields[name], purpose: declared?.purpose, field })
    }
  }
  return found
}

export interface Change {
  item: object
  /** Forgets the change, so that the next statement makes it again. */
  undo?(): void
}

export interface Circumstances {
  status: EnrolmentStatus
  memory: SenderMemory
  /** Identifies the sender among the person's others. */
  sender: string
  /** The person's consent before this group, if the statement has traits. */
  consent: Consent | undefined
  /** The statement's traits, each with the keyed hash of its value. */
  traits: (Trait & { digest: string })[]
  recoveredAt: number
}

class Comparison {
  readonly changes: Change[] = []
  readonly #item: StatementItem
  readonly #device: string
  readonly #at: number
  readonly #until: number
  readonly #latest: number

  constructor(
    { item, context }: Statement,
    private readonly circumstances: Circumstances,
  ) {
    // A gateway's fast clock must not make every later answer look old.
    const onOurClock = (time: number): number =>
      Math.min(context.sender.correct(time), context.now + CLOCK_TOLERANCE)
    this.#item = item
    this.#device = item.device ? shortDigest(`${circumstances.status.handle} ${item.device}`) : ''
    this.#at = onOurClock(item.at)
    this.#until = onOurClock(item.until ?? item.at)
    this.#latest = Math.max(this.#until, onOurClock(item.corrected_at ?? item.at))
  }

  answer(purpose: string, isGranted: boolean): void {
    const { memory, sender, status } = this.circumstances
    const { identity, message_id, at } = this.#item
    const name = `consent.${purpose}`
    const erasedAt = status.pseudonym ? undefined : status.tombstone?.erased_at
    if (erasedAt !== undefined && !isGranted && this.#latest < erasedAt) return
    // Only a device's own "no" shows that its "yes" is new. After another device's, or after an erasure has deleted
    // what was said, the "yes" may be of any age.
    const known = memory.last(this.#device, name)
    const mayBeStale = erasedAt !== undefined || known?.[0] === false
    const last = isGranted && mayBeStale && !memory.hasSaid(this.#device, name) ? undefined : known
    if (last?.[0] === isGranted) {
      // The time of a "yes" stays that of the change, so that a "no" which arrives late still counts.
      memory.note(this.#device, name, [isGranted, isGranted ? last[1] : Math.max(last[1], this.#until)])
      return
    }
    // In doubt a "no" counts: in a tie, and if either of its two times is the later one.
    if (last && (isGranted ? this.#until <= last[1] : this.#latest < last[1])) return
    memory.note(this.#device, name, [
      isGranted,
      isGranted ? Math.max(this.#at, (last?.[1] ?? 0) + 1) : this.#until,
    ])

    const consent = { [purpose]: isGranted }
    if (!isGranted) {
      // A first "no" has the same id whenever it is said, so that it applies once even if a restore lost the memory.
      const occasion = last ? `${message_id} ${at}` : status.pseudonym?.subject_id
      const change_id = `gateway-${shortDigest(sender + this.#device)}${shortDigest(`${occasion}`)}`
      this.changes.push({ item: { identity, consent, changed_at: instant(at), change_id } })
    } else if (last) {
      memory.grantedAt = this.#timeOfChange(last)
      this.changes.push({ item: { identity, consent, changed_at: instant(memory.grantedAt) } })
    } else this.changes.push({ item: { identity, consent } })
  }

  traits(): void {
    const { identity, message_id, at } = this.#item
    const changedTypes = new Map<string, { names: string[]; undos: (() => void)[] }>()
    for (const trait of this.circumstances.traits) {
      const found = this.#compare(trait)
      if (!found) continue
      const { name, value, field } = trait
      const { time, undo } = found
      const changed_at = time === undefined ? undefined : instant(time)
      if (field) {
        const changed = changedTypes.get(field.type) ?? { names: [], undos: [] }
        changedTypes.set(field.type, {
          names: [...changed.names, field.name],
          undos: [...changed.undos, undo],
        })
      } else if (value === null && time === undefined) continue
      else if (name === 'email')
        this.changes.push({ item: { identity, contact: { email: value }, changed_at } })
      else
        this.changes.push({
          item: { identity, profile: { [name.slice('profile.'.length)]: value }, changed_at },
          undo,
        })
    }
    for (const [event_type, { names, undos }] of changedTypes) {
      const fields: Record<string, unknown> = {}
      for (const { field, value } of this.circumstances.traits)
        if (field?.type === event_type && (field.isRequired || names.includes(field.name)))
          fields[field.name] = value
      const event_id = `${message_id.slice(0, 120)}/${event_type}`
      const undo = (): void => {
        for (const each of undos) each()
      }
      this.changes.push({ item: { identity, event_type, event_id, emitted_at: instant(at), fields }, undo })
    }
  }

  /** Notes a trait, and returns the time with which to send it, unless there is nothing to send. */
  #compare({
    name,
    digest,
    purpose,
  }: Trait & { digest: string }): { time?: number; undo(): void } | undefined {
    const { memory, consent, status } = this.circumstances
    const last = memory.last(this.#device, name)
    const isSame = last?.[0] === digest
    if (last && !isSame && this.#until < last[1]) return undefined
    const revokedAt = (purpose && consent?.revokedAt(purpose)) || 0
    const said: Said = [digest, Math.max(this.#until, last?.[1] ?? 0), revokedAt]
    memory.note(this.#device, name, said)
    if (isSame && last[2] === revokedAt) return undefined

    // No revocation has this time, so the value is sent again with the next statement.
    const undo = (): void => void said.splice(2, 1, -1)
    if (last && !isSame) return { time: this.#timeOfChange(last), undo }
    // A revocation deleted the value, or an erasure did before this sender brought the person back. It returns as
    // of then, so that whatever was set since stays.
    const since = Math.max(revokedAt && revokedAt + 1, (status.tombstone && memory.grantedAt) || 0)
    return { time: since || undefined, undo }
  }

  /**
   * A restore may have lost a change that the sender has only repeated since. So a change from what was remembered
   * before the restore gets the earliest time that it can have had.
   */
  #timeOfChange([, at]: Said): number {
    return at < this.circumstances.recoveredAt ? at + 1 : Math.max(this.#item.at, at + 1)
  }
}

/** Returns what a statement changes, and notes it in the sender's memory. */
export function changesIn(statement: Statement, circumstances: Circumstances): Change[] {
  const { item, context } = statement
  const { version } = context
  const message = shortDigest(item.message_id)
  if (circumstances.memory.hasSeen(message)) return []
  // Without a bundle only a "no" counts, and the statement will come again for the rest.
  if (version) circumstances.memory.see(message)

  const comparison = new Comparison(statement, circumstances)
  for (const [purpose, isGranted] of Object.entries(item.consent ?? {}))
    if (!isGranted || version?.purposes.has(purpose)) comparison.answer(purpose, isGranted)
  comparison.traits()
  return comparison.changes
}
