import type { Bundle } from '../../../contracts/bundle.ts'
import type { Purpose } from '../../../contracts/privacy/purposes.ts'
import { nearestName } from '../../../policy/catalog.ts'
import type { ProfileItem } from '../../../protocols/telemetry/batch.ts'
import { type ItemResult, inTheFuture, rejected } from '../../../protocols/telemetry/receipt.ts'
import type { IdentityClient } from '../identity/callers.ts'
import type { Person, SubjectId } from '../identity/identifiers.ts'
import type { ProfileChange, ProfileOutcome, ProfileValue } from '../identity/profiles.ts'
import { REAL, type Subject } from './subjects.ts'

// Takes profile values from a batch to identity mapping. They pass through central's memory, and nothing else.

export interface ValidatedProfile {
  kind: 'profile'
  person: Person
  values: { name: string; purpose: Purpose; value: ProfileValue | null }[]
  changedAt: number | undefined
}

interface Validation {
  version: Bundle | undefined
  current: Bundle | undefined
  person?: Person | undefined
  sender: { limit: number; correct(time: number): number }
}

/** So many of the longest values fit in one call to identity mapping. */
const VALUES_IN_A_CALL = 1000

/**
 * Validates values against the sender's contract and today's. A result never quotes what was sent, since even a name
 * may be personal.
 */
export function validateProfile(
  item: ProfileItem,
  { version, current, person, sender }: Validation,
): ValidatedProfile | { kind: 'rejected'; result: ItemResult } {
  const reject = (...args: Parameters<typeof rejected>) => ({
    kind: 'rejected' as const,
    result: rejected(...args),
  })
  if (person) return reject('source_not_allowed', 'only a service may give profile values')
  if (!version || !current) return reject('malformed', 'a profile needs a batch with a contract_id')
  const changedAt = item.changed_at === undefined ? undefined : Date.parse(item.changed_at)
  if (changedAt !== undefined && changedAt > sender.limit)
    return { kind: 'rejected', result: inTheFuture('changed_at') }

  const values: ValidatedProfile['values'] = []
  for (const [name, given] of Object.entries(item.profile)) {
    const field = current.profile.get(name)
    // Today's contract has dropped a value that the sender's still has.
    if (!field && version.profile.has(name)) continue
    if (!field) {
      const match = nearestName(name, [...current.profile.keys()])
      const hint = match ? `; did you mean "${match}"?` : ''
      return reject('schema_violation', `a value is not in the contract's profile${hint}`)
    }
    const value = given === null ? null : (field.type.normalize(given) as ProfileValue | undefined)
    if (value === undefined)
      return reject('schema_violation', `profile.${name}: expected ${field.type.expected}`)
    values.push({ name, value, purpose: current.purposes.get(field.purpose) as Purpose })
  }
  const corrected = changedAt && sender.correct(changedAt)
  return { kind: 'profile', person: item.identity, values, changedAt: corrected }
}

/** Whether an item enrols someone who is unknown. As with an event, it does only if it needs no consent. */
export const profileEnrols = ({ values }: ValidatedProfile): boolean =>
  values.some(({ value, purpose }) => value !== null && purpose.defaultGranted)

/** Deletes the profile values that depend on the revoked purposes. Call it before the revocations commit. */
export async function clearRevokedProfiles(
  identities: Pick<IdentityClient<'ingest'>, 'clearProfiles'>,
  revocations: { subject: Subject; purpose: string }[],
  bundle: Bundle | undefined,
): Promise<void> {
  const revoked = new Map<SubjectId, string[]>()
  for (const { subject, purpose } of revocations)
    if (subject.sandbox === REAL) revoked.set(subject.id, [...(revoked.get(subject.id) ?? []), purpose])
  const fields = [...(bundle?.profile.values() ?? [])]
  const clearances = Array.from(revoked, ([subject, purposes]) => {
    const names = fields.filter(({ purpose }) => purposes.includes(purpose)).map(({ name }) => name)
    return { subject, purposes, names }
  })
  await identities.clearProfiles(clearances, 'revocation')
}

/**
 * Stores the values that their people consent to, once the group's changes of consent have been applied. A value
 * from before a revocation is not stored, even if the person has consented again since.
 */
export async function saveProfiles(
  items: { subject: Subject; item: ValidatedProfile }[],
  identities: IdentityClient<'ingest'>,
): Promise<ItemResult[]> {
  const changes: ProfileChange[] = []
  const plans = items.map(({ subject: { id, consent }, item: { values, changedAt } }) => {
    const allowed = values.filter(
      ({ value, purpose }) =>
        value === null ||
        (consent.holds(purpose) && (changedAt ?? Infinity) > (consent.revokedAt(purpose.name) ?? -Infinity)),
    )
    const start = changes.length
    for (const { name, purpose, value } of allowed)
      changes.push({ subject: id, name, purpose: purpose.name, value, changed_at: changedAt })
    return { start, end: changes.length, refused: values.filter((each) => !allowed.includes(each)) }
  })
  const outcomes: ProfileOutcome[] = []
  for (let at = 0; at < changes.length; at += VALUES_IN_A_CALL)
    outcomes.push(...(await identities.setProfiles(changes.slice(at, at + VALUES_IN_A_CALL))))

  return plans.map(({ start, end, refused }): ItemResult => {
    const own = outcomes.slice(start, end)
    if (own.includes('unknown')) return rejected('erased', 'the person is being erased')
    if (refused.length > 0)
      return rejected('consent_missing', `not stored: ${refused.map(({ name }) => name).join(', ')}`)
    return { status: own.includes('outdated') ? 'outdated' : 'applied' }
  })
}
