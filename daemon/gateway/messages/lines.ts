import { randomUUID } from 'node:crypto'
import { isMapping } from '../../../contracts/documents/source-node.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { describeIssue, parseUnambiguous } from '../../../protocols/parse.ts'
import {
  type ConsentItem,
  type EventItem,
  type ProfileItem,
  parseServiceItem,
  type ServiceItem,
  salvageRevocation,
} from '../../../protocols/telemetry/batch.ts'
import { isAnonymous } from '../../../protocols/telemetry/ids.ts'
import { jsonOf } from '../request.ts'
import { declaredFields, type Intake } from './intake.ts'
import { Refusal, requireSmall } from './values.ts'

// Takes Pulse's own lines, as `pulse emit` reads them from a file.

function parseOrRefusal(text: string): unknown {
  try {
    return parseUnambiguous(text)
  } catch (error) {
    return new Refusal(
      'malformed',
      error instanceof PulseError ? error.message : 'the line is not one whole JSON object',
    )
  }
}

const STARTS_A_LIST = /^(?:\[|\{\s*"(?:events|writeKey)"\s*:)/
const STRING_OR_MARK = /"[^"\\]*(?:\\.[^"\\]*)*"|[[\]{},]/g

/** Cuts a well-formed body into the elements of its list, which is the body itself or its `events`. */
function elementsIn(text: string): string[] {
  const elements: string[] = []
  let [depth, start, previous] = [0, 0, '']
  for (const { 0: mark, index } of text.matchAll(STRING_OR_MARK)) {
    if (depth === 0) {
      if (mark === '[' && (index === 0 || previous === '"events"')) [depth, start] = [1, index + 1]
      previous = mark
    } else if (depth === 1 && (mark === ',' || mark === ']')) {
      elements.push(text.slice(start, index))
      if (mark === ']') break
      start = index + 1
    } else if (mark === '[' || mark === '{') depth++
    else if (mark === ']' || mark === '}') depth--
  }
  return elements
}

/** Reads a list in which some line has a NaN or a repeated key. Each is then parsed alone, and costs only itself. */
function faultyListIn(text: string): Lines | undefined {
  if (!STARTS_A_LIST.test(text)) return undefined
  try {
    const { writeKey } = jsonOf(text) as { writeKey?: unknown }
    const lines = elementsIn(text).map((element) => new UnreadLine(element))
    return lines.length > 0 ? { lines, writeKey } : undefined
  } catch {
    return undefined
  }
}

interface Lines {
  lines: unknown[]
  writeKey?: unknown
}

/**
 * Reads a body that is one object, a list, an object with the list as `events`, or one object on each line. A line
 * that cannot be read comes out as its refusal.
 */
export function linesIn(text: string): Lines {
  const whole = parseOrRefusal(text)
  if (Array.isArray(whole)) return { lines: whole }
  if (isMapping(whole) && !(whole instanceof Refusal)) {
    const { writeKey, ...line } = whole
    return { lines: Array.isArray(line.events) ? line.events : [line], writeKey }
  }
  // Nothing is parsed yet, so that too many lines are refused before any work.
  return (
    faultyListIn(text) ?? {
      lines: text.split('\n').flatMap((line) => (line.trim() ? new UnreadLine(line) : [])),
    }
  )
}

class UnreadLine {
  constructor(readonly text: string) {}
}

const notPublic = (what: string): Refusal =>
  new Refusal('not_public', `a public write key cannot give ${what}; send this from a backend`, {
    detail: what,
  })

function takeEvent(intake: Intake, { event_type, fields = {}, ...about }: EventItem): void {
  const type = intake.bundle.eventsByEveryName.get(event_type)
  if (!type) throw intake.unknownEvent(event_type)
  intake.requireAllowed(type)
  if (about.emitted_at) intake.requirePast(Date.parse(about.emitted_at), 'emitted_at')
  if (intake.sender.isPublic && about.tenant !== undefined) {
    intake.drop('not_public', 'tenant', type.name)
    about.tenant = undefined
  }
  intake.event(
    type,
    about,
    declaredFields(type, fields, (name) => intake.drop('undeclared_field', name, type.name)),
  )
}

/**
 * A revocation gets its time here, or it would get a new one whenever its batch is signed again. A grant without a
 * time must stay so, since it then undoes nothing.
 */
function takeConsent(intake: Intake, item: ConsentItem): void {
  const { bundle, sender, nowText } = intake
  if (sender.isPublic && !isAnonymous(item.identity)) throw notPublic("an account's consent")
  const unknown = Object.keys(item.consent).find((purpose) => !bundle.purposes.has(purpose))
  const about = sender.isPublic ? { ...item, tenant: undefined, guest_only: true } : item
  const answers = (isGranted: boolean): [string, boolean][] =>
    Object.entries(item.consent).filter(
      ([purpose, answer]) => answer === isGranted && (!sender.isPublic || bundle.purposes.has(purpose)),
    )
  const [grants, revocations] = [answers(true), answers(false)]
  if (revocations.length > 0) {
    const time = item.changed_at ? {} : { changed_at: nowText, change_id: item.change_id ?? randomUUID() }
    intake.push({ ...about, ...time, consent: Object.fromEntries(revocations) })
  }
  if (unknown) throw intake.unknownPurpose(unknown)
  if (grants.length === 0) return
  if (item.changed_at) intake.requirePast(Date.parse(item.changed_at), 'changed_at')
  intake.push({ ...about, consent: Object.fromEntries(grants) })
}

function takeProfile(intake: Intake, item: ProfileItem): void {
  const profile: ProfileItem['profile'] = {}
  for (const [name, value] of Object.entries(item.profile)) {
    const type = intake.bundle.profile.get(name)?.type
    if (!type) intake.drop('undeclared_trait', name)
    else if (value === null || type.normalize(value) !== undefined) profile[name] = value
    else throw new Refusal('schema_violation', `${name}: expected ${type.expected}`, { detail: name })
  }
  if (Object.keys(profile).length > 0) intake.push({ ...item, profile })
}

function itemOf(intake: Intake, value: unknown): ServiceItem {
  try {
    requireSmall(value)
    const { data, error } = parseServiceItem(value)
    if (error) throw new Refusal('malformed', describeIssue(error))
    if (data.identity.includes('\uFFFD')) throw new Refusal('malformed', 'identity: is not UTF-8')
    return data
  } catch (error) {
    // Whatever else is wrong with a line, its "no" counts.
    const revocation = salvageRevocation(value)
    if (revocation && !revocation.identity.includes('\uFFFD')) takeConsent(intake, revocation)
    throw error
  }
}

export function takeLine(intake: Intake, line: unknown): void {
  const value = line instanceof UnreadLine ? parseOrRefusal(line.text) : line
  if (value instanceof Refusal) throw value
  const item = itemOf(intake, value)
  if ('event_type' in item) takeEvent(intake, item)
  else if ('consent' in item) takeConsent(intake, item)
  else if (intake.sender.isPublic) throw notPublic('an address, a profile or a merge')
  else if ('profile' in item) takeProfile(intake, item)
  else intake.push(item)
}
