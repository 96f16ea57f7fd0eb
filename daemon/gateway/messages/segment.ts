import { randomUUID } from 'node:crypto'
import { isMapping } from '../../../contracts/documents/source-node.ts'
import type { MappedEvent } from '../../../contracts/external/mapping.ts'
import { Identity } from '../../../protocols/telemetry/ids.ts'
import { instant, SECOND } from '../../../protocols/time.ts'
import { Timestamp } from '../../../protocols/timestamps.ts'
import type { Intake } from './intake.ts'
import { type Answers, readAnswers, readTraits, refusalsIn, Statements } from './statements.ts'
import {
  malformed,
  Refusal,
  readEventId,
  readIdentity,
  readOptionalIdentity,
  readTime,
  requireSmall,
} from './values.ts'

export const CALLS = ['track', 'identify', 'page', 'screen', 'group', 'alias'] as const
export type Call = (typeof CALLS)[number]

/** A smaller difference between `sentAt` and the gateway's clock is time in transit, and is not corrected. */
export const MAX_TRANSIT = 10 * SECOND

type Message = Record<string, unknown>

const guestOf = (anonymous_id: string): Identity => Identity.parse({ anonymous_id })

/** Who a message is about. */
interface People {
  userId: Identity | undefined
  anonymousId: Identity | undefined
  /** The account, or else the guest. */
  identity: Identity
}

/** A message's id and time. */
interface Envelope {
  id: string
  /** The corrected time, or undefined if the message gives none. */
  timeText: string | undefined
  time: number
  stated: number
}

/** Maps the messages of one request to Segment's HTTP Tracking API. */
export class SegmentMessages {
  readonly #statements: Statements
  readonly #context: Message | undefined
  readonly #skew: number | undefined

  /** `body` is the request's, and `call` is set if its route names one. */
  constructor(
    private readonly intake: Intake,
    body: Message,
    private readonly call?: Call,
  ) {
    this.#statements = new Statements(intake)
    this.#context = !call && isMapping(body.context) ? body.context : undefined
    this.#skew = this.#skewOf(body.sentAt ?? body.sent_at)
  }

  readonly take = (given: unknown): void => {
    if (!isMapping(given)) throw malformed('the message', 'expected an object')
    const own = isMapping(given.context) ? given.context : undefined
    const message: Message = this.#context ? { ...given, context: { ...this.#context, ...own } } : given
    const context = (this.#context ? message.context : own) as Message | undefined
    const people = this.#peopleOf(message)
    const answers = context?.consent ? readAnswers(this.intake, context.consent) : undefined

    let envelope: Envelope
    const call = this.call ?? (message.type as Call)
    try {
      requireSmall(given)
      if (!CALLS.includes(call)) throw malformed('type', `expected one of ${CALLS.join(', ')}`)
      envelope = this.#envelopeOf(message)
    } catch (error) {
      // Whatever else is wrong with a message, its "no" counts.
      const { now } = this.intake
      const id = typeof message.messageId === 'string' ? message.messageId.slice(0, 256) : ''
      this.#state(
        people,
        { id: id || randomUUID(), timeText: undefined, time: now, stated: now },
        refusalsIn(answers),
      )
      throw error
    }

    const isMerged =
      call === 'identify' && people.userId && people.anonymousId && people.userId !== people.anonymousId
    if (isMerged) this.#merge(people, envelope, { from: guestOf(people.anonymousId as string) })
    let refusal: unknown
    if (call === 'alias') {
      try {
        this.#alias(message, people, envelope)
      } catch (error) {
        refusal = error
      }
    }

    const traits = call === 'identify' ? this.#traitsOf(message, context) : context?.traits
    const tenant = this.#tenantOf(call === 'group' ? message.groupId : context?.groupId)
    const since = this.#state(
      people,
      envelope,
      answers,
      traits,
      message,
      call === 'group' ? tenant : undefined,
    )
    if (refusal) throw refusal
    if (call === 'group' && message.groupId == null) throw malformed('groupId', 'is missing')

    const mapped = this.#eventOf(call, message)
    if (!mapped) return
    const { type, declared } = mapped
    this.intake.requireAllowed(type)
    if (this.intake.sender.isPublic && answers?.[type.purpose] === false)
      throw new Refusal('consent_missing', `the message says no to ${type.purpose}`, { eventType: type.name })
    const properties = call === 'group' ? message.traits : message.properties
    if (
      properties != null &&
      !isMapping(properties) &&
      !(Array.isArray(properties) && properties.length === 0)
    )
      throw malformed(call === 'group' ? 'traits' : 'properties', 'expected an object')
    this.intake.dropOthers(declared, properties, 'undeclared_field', type.name)
    // An event must not be older than the "yes" that came with it.
    const emitted_at = since > envelope.time ? instant(since) : envelope.timeText
    const about = { identity: people.identity, tenant, event_id: envelope.id, emitted_at }
    this.intake.event(type, about, this.intake.fieldsOf(mapped, properties, message))
  }

  /** How far the sender's clock is behind, or undefined if `sentAt` does not say. */
  #skewOf(sentAt: unknown): number | undefined {
    const text = sentAt == null ? undefined : Timestamp.safeParse(sentAt).data
    if (!text) return undefined
    const skew = this.intake.now - Date.parse(text)
    return Math.abs(skew) > MAX_TRANSIT ? skew : 0
  }

  #peopleOf(message: Message): People {
    const userId = readOptionalIdentity('userId', message.userId)
    const anonymousId = readOptionalIdentity('anonymousId', message.anonymousId)
    const identity = userId ?? (anonymousId && guestOf(anonymousId))
    if (!identity)
      throw malformed('userId', 'give a userId or an anonymousId, and no placeholder such as "null"')
    return { userId, anonymousId, identity }
  }

  #envelopeOf(message: Message): Envelope {
    const { now } = this.intake
    const id =
      message.messageId == null || message.messageId === ''
        ? randomUUID()
        : readEventId('messageId', message.messageId)
    const given = message.timestamp ?? message.originalTimestamp
    if (given == null) return { id, timeText: undefined, time: now, stated: now }
    const text = readTime('timestamp', given)
    const skew = this.#skew ?? this.#skewOf(message.sentAt) ?? 0
    const stated = Date.parse(text)
    this.intake.requirePast(stated + skew, 'timestamp')
    if (stated + skew < 0) throw malformed('timestamp', 'is before 1970')
    return { id, timeText: skew === 0 ? text : instant(stated + skew), time: stated + skew, stated }
  }

  #traitsOf({ traits }: Message, context: Message | undefined): unknown {
    return isMapping(context?.traits) ? { ...context.traits, ...(isMapping(traits) && traits) } : traits
  }

  #tenantOf(groupId: unknown): string | undefined {
    if (groupId == null) return undefined
    if (this.intake.sender.isPublic) return void this.intake.drop('not_public', 'groupId')
    try {
      return readOptionalIdentity('groupId', groupId)
    } catch {
      return void this.intake.drop('invalid_trait', 'groupId')
    }
  }

  #alias({ previousId }: Message, people: People, envelope: Envelope): void {
    if (this.intake.sender.isPublic)
      throw new Refusal('not_public', 'a public write key cannot merge people; send this from a backend', {
        detail: 'alias',
      })
    if (!people.userId) throw malformed('userId', 'is missing')
    const previous_id = readIdentity('previousId', previousId)
    if (previous_id === people.userId) return
    this.#merge(
      people,
      envelope,
      previous_id === people.anonymousId ? { from: guestOf(previous_id) } : { previous_id },
    )
  }

  #merge(
    { identity }: People,
    { time, stated }: Envelope,
    merge: { from?: Identity; previous_id?: Identity },
  ): void {
    if (this.intake.sender.isPublic) this.intake.drop('not_public', 'anonymousId')
    else this.intake.push({ identity, merge, changed_at: instant(Math.min(time, stated)) })
  }

  /** Adds what a message says of its person, and returns the time from which that holds. */
  #state(
    { identity, anonymousId, userId }: People,
    { id, time, stated }: Envelope,
    consent: Answers | undefined,
    givenTraits?: unknown,
    root?: Message,
    tenant?: string,
  ): number {
    if (!consent && !givenTraits && !tenant) return -Infinity
    const traits = isMapping(givenTraits) ? readTraits(this.intake, givenTraits, root, consent) : {}
    const hasTraits = Object.keys(traits).length > 0
    // A retry keeps its first `sentAt` in most clients, and the correction must not make its "yes" look new.
    const at = Math.min(time, stated)
    const envelope = {
      identity,
      device: anonymousId,
      message_id: id,
      at,
      corrected_at: time > at ? time : undefined,
    }
    if (!this.intake.sender.isPublic || !userId)
      return consent || hasTraits || tenant
        ? this.#statements.add(envelope, { consent, ...traits, tenant })
        : -Infinity

    // Anyone can claim a userId with a public key, so its answers count only for its own anonymous id.
    if (consent && anonymousId)
      this.#statements.add({ ...envelope, identity: guestOf(anonymousId) }, { consent })
    else if (consent) this.intake.drop('not_public', 'consent')
    if (hasTraits) this.#statements.add(envelope, traits)
    return -Infinity
  }

  #eventOf(call: Call, { event, name, traits }: Message): MappedEvent | undefined {
    const { events } = this.intake.bundle.external
    if (call === 'identify' || call === 'alias') return undefined
    if (call === 'track' && (typeof event !== 'string' || event === ''))
      throw malformed('event', "expected the event's name")
    const viewed = typeof name === 'string' && (call === 'page' || call === 'screen')
    const found =
      (viewed ? events.get(`Viewed ${name} ${call === 'page' ? 'Page' : 'Screen'}`) : undefined) ??
      events.get(call === 'track' ? (event as string) : call)
    if (found) return found
    // A page's name is not counted, since it is often its title.
    if (call !== 'group') throw this.intake.unknownEvent(call === 'track' ? (event as string) : call)
    for (const trait in isMapping(traits) ? traits : {})
      this.intake.drop('undeclared_trait', trait, '', 'group')
    return undefined
  }
}
