import * as z from 'zod'
import { isMapping } from '../../../contracts/documents/source-node.ts'
import { Email } from '../../../protocols/telemetry/batch.ts'
import type { StatementItem } from '../../../protocols/telemetry/gateway.ts'
import { parseYesNo } from '../../../protocols/telemetry/yes-no.ts'
import { type Intake, mappedValue } from './intake.ts'
import { Refusal } from './values.ts'

// Reads what Segment's clients repeat with every message: the person's answers on consent, and their traits.

const Address = z.nullable(Email)

export type Answers = Record<string, boolean>
export type Traits = Pick<StatementItem, 'email' | 'profile' | 'traits'>
type Envelope = Pick<StatementItem, 'identity' | 'device' | 'message_id' | 'at' | 'corrected_at'>

/** Reads `context.consent`. If two categories stand for one purpose, a "no" to either counts. */
export function readAnswers(intake: Intake, consent: unknown): Answers | undefined {
  const preferences = isMapping(consent) ? consent.categoryPreferences : undefined
  if (!isMapping(preferences)) return undefined
  let answers: Answers | undefined
  for (const category in preferences) {
    const given = preferences[category]
    if (given === null) continue
    const purposes = intake.bundle.external.purposes.get(category)
    const answer = typeof given === 'boolean' ? given : parseYesNo(given)
    if (!purposes) intake.drop('unknown_purpose', category)
    else if (answer === undefined) intake.drop('invalid_answer', category)
    else {
      answers ??= {}
      for (const purpose of purposes) answers[purpose] = answer && answers[purpose] !== false
    }
  }
  return answers
}

export function refusalsIn(answers: Answers | undefined): Answers | undefined {
  const refused = Object.entries(answers ?? {}).filter(([, isGranted]) => !isGranted)
  return refused.length > 0 ? Object.fromEntries(refused) : undefined
}

/** Reads a person's traits. One that does not fit is dropped, and the others are kept. */
export function readTraits(
  intake: Intake,
  given: Record<string, unknown>,
  root: unknown,
  answers?: Answers,
): Traits {
  const { traitEvents, profile, takesAddress, declaredTraits } = intake.bundle.external
  const { isPublic } = intake.sender
  const read: Traits = {}
  intake.dropOthers(declaredTraits, given, 'undeclared_trait')

  // Go's client sends an empty text for a value that it does not have, so only null removes one.
  const { email } = given
  if (takesAddress && email !== undefined && email !== '') {
    const address = Address.safeParse(typeof email === 'string' ? email.trim() : email)
    if (isPublic || address.error) intake.drop(isPublic ? 'not_public' : 'invalid_trait', 'email')
    else read.email = address.data
  }

  for (const mapped of profile) {
    const [{ name, type }, value] = [mapped.field, mappedValue(mapped, given, root)]
    if (value === undefined || value === '') continue
    const normal = value === null ? null : type.normalize(value)
    if (isPublic || normal === undefined) intake.drop(isPublic ? 'not_public' : 'invalid_trait', name)
    else read.profile = { ...read.profile, [name]: normal }
  }

  for (const mapped of traitEvents) {
    const { type } = mapped
    const fields = intake.fieldsOf(mapped, given, root)
    if (Object.values(fields).every((value) => value === null)) continue
    const dropAll = (reason: string): void => {
      for (const name in fields) intake.drop(reason, name, type.name)
    }
    if (!intake.allows(type)) dropAll('source_not_allowed')
    else if (isPublic && answers?.[type.purpose] === false) dropAll('consent_missing')
    else {
      for (const { field } of mapped.fields) {
        if (fields[field.name] == null || field.type.normalize(fields[field.name]) !== undefined) continue
        intake.drop('invalid_trait', field.name, type.name)
        delete fields[field.name]
      }
      try {
        read.traits = { ...read.traits, [type.storedName]: intake.validated(type, fields) }
      } catch (error) {
        if (!(error instanceof Refusal)) throw error
        dropAll(error.reason)
      }
    }
  }
  return read
}

/** Adds the statements of one request to its items. One that only repeats the person's previous one is left out. */
export class Statements {
  /** For each person, the last statement and the latest time that a message gave for it. */
  readonly #last = new Map<string, { item: StatementItem; text: string; statedAt: number }>()

  constructor(private readonly intake: Intake) {}

  /** Returns the time from which the statement holds. That is later than the message's only if a tie has moved it. */
  add(envelope: Envelope, content: Traits & Pick<StatementItem, 'consent' | 'tenant'>): number {
    const { name: sender, isPublic } = this.intake.sender
    const text = `${envelope.device} ${JSON.stringify(content)}`
    const last = this.#last.get(envelope.identity)
    const lastAt = last ? (last.item.until ?? last.item.at) : -Infinity
    if (last?.text === text) {
      if (envelope.at < last.statedAt) return envelope.at
      last.statedAt = envelope.at
      if (envelope.at > lastAt) last.item.until = envelope.at
      return last.item.at
    }
    // Messages of one millisecond, or without a time, count in the order in which they were written.
    const at = last && envelope.at >= last.statedAt && envelope.at <= lastAt ? lastAt + 1 : envelope.at
    const item: StatementItem = { gateway: 'statement', sender, ...envelope, at, ...content }
    if (isPublic) item.is_public = true
    this.#last.set(envelope.identity, { item, text, statedAt: envelope.at })
    this.intake.items.push(item)
    return at
  }
}
