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

/**
 * Reads a body that is one object, a list, an object with the list as `events`, or one object on each line. A line
 * that cannot be read comes out as its refusal.
 */
export function linesIn(text: string): { lines: unknown[]; writeKey?: unknown } {
  const whole = parseOrRefusal(text)
  if (Array.isArray(whole)) return { lines: whole }
  if (isMapping(whole) && !(whole instanceof Refusal)) {
    const { writeKey, ...line } = whole
    return { lines: Array.isArray(line.events) ? line.events : [line], writeKey }
  }
  // Nothing is parsed yet, so that too many lines are refused before any work.
  return { lines: text.split('\n').flatMap((line) => (line.trim() ? new UnreadLine(line) : [])) }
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
