import type { Bundle } from '../../../contracts/bundle.ts'
import { namesOf } from '../../../contracts/evolution/aliases.ts'
import type { MappedEvent, MappedField } from '../../../contracts/external/mapping.ts'
import { type DeclaredPaths, valueAt } from '../../../contracts/external/paths.ts'
import type { EventType } from '../../../contracts/telemetry/read.ts'
import type { FieldType } from '../../../contracts/telemetry/scalar-types.ts'
import { type EventItem, MAX_ITEM_BYTES, type ServiceItem } from '../../../protocols/telemetry/batch.ts'
import type { RefusalCount } from '../../../protocols/telemetry/gateway.ts'
import { instant, isAhead } from '../../../protocols/time.ts'
import type { QueuedItem, QueuedRequest } from '../queue.ts'
import { type NameFilter, RefusalCounter } from '../refusals.ts'
import { Refusal } from './values.ts'

/** The answer lists at most this many refused messages. */
const MAX_LISTED = 100

export interface Sender {
  /** The name of the write key or of the webhook. */
  name: string
  isPublic: boolean
  /** The source that central will see. It is unknown while the registry lacks the gateway's service key. */
  source: string | undefined
}

/** What a gateway answers. It follows from the request and the contract alone, and says nothing about a person. */
export interface IntakeAnswer {
  success: true
  accepted: number
  refused: number
  rejected: { index: number; reason: string; detail: string }[]
  dropped: Omit<RefusalCount, 'is_public'>[]
}

/** Returns the fields that an event type keeps, and calls `onOther` with each name that it does not know. */
export function declaredFields(
  type: EventType,
  given: Record<string, unknown>,
  onOther: (name: string) => void,
): Record<string, unknown> {
  const kept: Record<string, unknown> = {}
  const fields = type.fields.values()
  for (const name in given) {
    const field =
      fields.find((each) => each.name === name) ?? fields.find((each) => namesOf(each).includes(name))
    if (!field) onOther(name)
    else if (!field.pii) kept[name] = given[name]
  }
  return kept
}

/** Returns the value that a message has for a field. `root` is the message, and `properties` is within it. */
export function mappedValue(
  { field, paths }: MappedField<{ type: FieldType }>,
  properties: unknown,
  root: unknown,
): unknown {
  for (const { isFromRoot, steps } of paths) {
    const value = valueAt(isFromRoot ? root : properties, steps, field.type.element?.isNullable)
    if (value !== undefined) return value
  }
  return undefined
}

/** Collects what the contract keeps of one request, and counts the rest. */
export class Intake {
  readonly items: QueuedItem[] = []
  readonly nowText: string
  readonly #answer: IntakeAnswer = { success: true, accepted: 0, refused: 0, rejected: [], dropped: [] }
  readonly #refused = new RefusalCounter()
  /** For each reason and event type, how often each undeclared key was seen under each path. */
  readonly #dropped = new Map<string, Map<string, Map<string, number>>>()

  constructor(
    readonly bundle: Bundle,
    readonly sender: Sender,
    readonly now: number,
    private readonly names: NameFilter,
  ) {
    this.nowText = instant(now)
  }

  get size(): number {
    return this.#answer.accepted + this.#answer.refused
  }

  /** Runs `take` on each message. A `Refusal` that it throws costs only that message. */
  each<T>(messages: readonly T[], take: (message: T) => void): void {
    const answer = this.#answer
    for (let index = 0; index < messages.length; index++) {
      try {
        take(messages[index] as T)
        answer.accepted++
      } catch (error) {
        if (!(error instanceof Refusal)) throw error
        const { reason, detail, counted } = error
        if (answer.refused++ < MAX_LISTED) answer.rejected.push({ index, reason, detail })
        this.#refused.add(reason, counted.eventType ?? '', counted.detail ?? '', this.sender.isPublic)
      }
    }
  }

  push(item: ServiceItem): void {
    this.items.push(this.sender.isPublic ? { gateway: 'public', item } : item)
  }

  /** Counts a part of a message that is left out, while the rest is kept. */
  drop(reason: string, name: string, eventType = '', path = ''): void {
    this.#dropper(reason, eventType)(path, name)
  }

  dropOthers(declared: DeclaredPaths, value: unknown, reason: string, eventType = ''): void {
    let count: ((path: string, name: string) => void) | undefined
    declared.findOthers(value, (path, name) => {
      count ??= this.#dropper(reason, eventType)
      count(path, name)
    })
  }

  unknownEvent(name: string): Refusal {
    const detail = this.names.countable(name, this.sender.isPublic)
    const advice = 'list it in the external_names of one'
    return new Refusal('unknown_event_type', `no event type is called ${detail}; ${advice}`, { detail })
  }

  unknownPurpose(name: string): Refusal {
    const detail = this.names.countable(name, this.sender.isPublic)
    return new Refusal('unknown_purpose', `the contract has no purpose ${detail}`, { detail })
  }

  allows({ allowedSources }: EventType): boolean {
    const { source } = this.sender
    return source === undefined || allowedSources.includes(source)
  }

  requireAllowed(type: EventType): void {
    if (this.allows(type)) return
    const detail = `${type.name} may not come from the source ${this.sender.source}`
    throw new Refusal('source_not_allowed', detail, { eventType: type.name })
  }

  requirePast(time: number, key: string): void {
    if (isAhead(time, this.now))
      throw new Refusal(
        'in_the_future',
        `${key} is over 60 s ahead of the gateway's clock; check it and its zone`,
      )
  }

  /** Returns an event's fields, as the contract finds them in a message. */
  fieldsOf({ fields }: MappedEvent, properties: unknown, root: unknown): Record<string, unknown> {
    const given: Record<string, unknown> = {}
    for (const mapped of fields) {
      const value = mappedValue(mapped, properties, root)
      if (value !== undefined) given[mapped.field.name] = value
    }
    return given
  }

  /**
   * Validates an event's fields. The result has their stored names, which every version of the contract knows, so
   * that a queued event outlives the rollback of a rename.
   */
  validated(type: EventType, given: Record<string, unknown>): Record<string, unknown> {
    const checked = type.validate(given)
    if ('problem' in checked)
      throw new Refusal('schema_violation', checked.problem, {
        eventType: type.name,
        detail: checked.problem,
      })
    const fields = type.toStored(checked.fields)
    // Several fields may read one long value, and make an event far larger than its message.
    let size = 0
    for (const name in fields) {
      const value = fields[name]
      size +=
        typeof value === 'string'
          ? value.length
          : typeof value === 'object'
            ? JSON.stringify(value).length
            : 0
    }
    if (size > MAX_ITEM_BYTES)
      throw new Refusal('too_large', `an event's fields have at most ${MAX_ITEM_BYTES} characters`, {
        eventType: type.name,
      })
    return fields
  }

  /** Adds an event. `emitted_at` is undefined if the sender gave no time. */
  event(
    type: EventType,
    about: Omit<EventItem, 'event_type' | 'fields'>,
    given: Record<string, unknown>,
  ): void {
    const { identity, tenant, event_id } = about
    // A random sample is drawn from the time too, and must come out the same if the sender tries again.
    const emitted_at = about.emitted_at ?? (type.sampleRate < 1 ? undefined : this.nowText)
    const fields = this.validated(type, given)
    this.push({ identity, tenant, event_type: type.storedName, event_id, emitted_at, fields })
  }

  finish(): { request: QueuedRequest; answer: IntakeAnswer } {
    const { isPublic } = this.sender
    const dropped = new RefusalCounter()
    for (const [about, paths] of this.#dropped) {
      const [reason = '', eventType = ''] = about.split(' ')
      for (const [path, counts] of paths)
        for (const [name, count] of counts)
          dropped.add(reason, eventType, this.names.countable(name, isPublic, path), isPublic, count)
    }
    const refusals = [...this.#refused.counts, ...dropped.counts]
    return {
      request: { contract: this.bundle.id, received_at: this.now, items: this.items, refusals },
      answer: { ...this.#answer, dropped: dropped.counts.map(({ is_public: _, ...count }) => count) },
    }
  }

  #dropper(reason: string, eventType: string): (path: string, name: string) => void {
    const about = `${reason} ${eventType}`
    const paths = this.#dropped.get(about) ?? new Map<string, Map<string, number>>()
    this.#dropped.set(about, paths)
    return (path, name) => {
      const counts = paths.get(path) ?? new Map<string, number>()
      paths.set(path, counts.set(name, (counts.get(name) ?? 0) + 1))
    }
  }
}
