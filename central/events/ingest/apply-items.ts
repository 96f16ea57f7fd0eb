import type { Bundle } from '../../../contracts/bundle.ts'
import type { ItemResult } from '../../../protocols/telemetry/receipt.ts'
import type { DecisionTimings, SubjectTriggers } from '../../decisions/engine/issue.ts'
import { saveTenants } from '../../people/devices/tenants.ts'
import type { IdentityClient } from '../../people/identity/callers.ts'
import type { Applicant, EnrolmentStatus } from '../../people/identity/enrolment.ts'
import { type Handle, isHandle, type Person, type SubjectId } from '../../people/identity/identifiers.ts'
import type { Journal } from '../../people/identity/journal.ts'
import { noteFirstGrants } from '../../people/merging/refusals.ts'
import {
  clearRevokedProfiles,
  profileEnrols,
  saveProfiles,
  type ValidatedProfile,
} from '../../people/subjects/profile-items.ts'
import { lockSubjects, REAL, type Subject } from '../../people/subjects/subjects.ts'
import type { Transaction } from '../../storage/db/database.ts'
import type { SamplingGaps } from '../features/sampling-gaps.ts'
import type { RetentionPolicies } from '../retention/policies.ts'
import type { Enrolments, GroupResult, ValidItem } from './group.ts'
import { CONSENT_MISSING, GroupProcessor, journalEntries, type SubjectItem } from './group-processor.ts'
import { resolveMerges } from './merge-items.ts'
import { applyInRounds, type LockedPeople, type PlainItem } from './merged-people.ts'
import { processInSlices } from './slices.ts'
import type { SubjectCache } from './subject-cache.ts'
import { applyTombstones, askedAt, ERASED } from './tombstones.ts'
import type { ValidatedContact } from './validate.ts'

/** Runs `lock` once every earlier group has been written. */
export type AfterEarlierGroups = <T>(lock: () => Promise<T>) => Promise<T>

/** Makes a group start over, because someone whom the cache knew has been erased or merged, or is about to be merged. */
export class SubjectGone extends Error {}

export interface GroupContext {
  cache: SubjectCache
  bundle: Bundle | undefined
  /** In a sandbox, the bundle that the real subjects' features are kept under. */
  realBundle: Bundle | undefined
  channel: string
  sandbox: string
  identities: IdentityClient<'ingest'>
  journal: Journal | undefined
  retention: RetentionPolicies
  now: number
  recoveredAt: number
  timings: DecisionTimings
  gaps: SamplingGaps
  afterEarlierGroups: AfterEarlierGroups
  afterCommit(task: () => void): void
}

function enrols(item: ValidItem): boolean {
  if (item.kind === 'event') return item.purposes.every(({ defaultGranted }) => defaultGranted)
  if (item.kind === 'profile') return profileEnrols(item)
  if (item.kind === 'merge') return !item.outcome
  return item.kind === 'contact' ? item.email !== null : item.grants.length + item.revocations.length > 0
}

/**
 * Returns the key of the subject of each person whom the cache knows, if the group has only events of theirs.
 * Identity mapping need not be asked about them.
 */
function knownAmong(items: ValidItem[], { keys }: SubjectCache): Map<Person, number> {
  const known = new Map<Person, number>()
  for (const { person } of items) {
    const key = keys.get(person)
    if (key !== undefined) known.set(person, key)
  }
  for (const item of items) {
    if (item.kind !== 'event') known.delete(item.person)
    if (item.kind === 'merge') known.delete(item.from)
  }
  return known
}

/**
 * Someone who was once erased is left out, since each of their items must be checked against the tombstone. So is a
 * merged id, which does not speak for the person in everything.
 */
function remember(
  enrolments: Enrolments,
  people: ReadonlyMap<SubjectId, Subject[]>,
  { keys }: SubjectCache,
): void {
  for (const [person, { pseudonym, tombstone }] of enrolments) {
    const real = pseudonym && people.get(pseudonym.subject_id)?.find(({ sandbox }) => sandbox === REAL)
    if (real && real.id === pseudonym.subject_id && !tombstone) keys.set(person, real.key)
    else keys.delete(person)
  }
}

/**
 * Looks up the items' people in identity mapping. A new person is enrolled by a change of consent, an address
 * or an event that needs no consent. An erased person is enrolled again only by a grant.
 */
async function admit(items: ValidItem[], identities: IdentityClient<'ingest'>): Promise<Enrolments> {
  const people = new Map<Person, Applicant>()
  for (const item of items) {
    const applicant = people.get(item.person) ?? { person: item.person, enrols: false }
    people.set(item.person, applicant)
    applicant.enrols ||= enrols(item)
    if (item.kind === 'merge' && !item.outcome)
      people.set(item.from, { ...people.get(item.from), person: item.from, enrols: true })
    if (item.kind === 'consent' && item.grants.length > 0)
      applicant.asked_at = Math.max(applicant.asked_at ?? -Infinity, askedAt(item))
  }
  const statuses = await identities.admit([...people.values()])
  return new Map(Array.from(people.keys(), (person, index) => [person, statuses[index] as EnrolmentStatus]))
}

/**
 * Returns the sandboxes in which each person needs a subject. Someone who revokes in a dry run needs a real
 * subject too, because the revocation must be remembered there.
 */
function subjectsNeeded(
  items: (ValidItem | undefined)[],
  enrolments: Enrolments,
  sandbox: string,
): Map<SubjectId, string[]> {
  const here = [sandbox]
  const needed = new Map<SubjectId, string[]>()
  for (const { pseudonym } of enrolments.values()) if (pseudonym) needed.set(pseudonym.subject_id, here)
  for (const item of sandbox === REAL ? [] : items) {
    if (item?.kind !== 'consent' || item.revocations.length === 0) continue
    const id = enrolments.get(item.person)?.pseudonym?.subject_id
    if (id) needed.set(id, [sandbox, REAL])
  }
  return needed
}

/**
 * Returns the subjects that the group's merges may join to others. The cache may know one under another name, as it
 * does a device's person, and only identity mapping's answer leads from there to the account.
 */
function subjectsMergedAway(
  items: (ValidItem | undefined)[],
  enrolments: Enrolments,
  people: ReadonlyMap<SubjectId, Subject[]>,
): Set<Subject> {
  const leaving = new Set<Subject>()
  for (const item of items) {
    const id = item?.kind === 'merge' && enrolments.get(item.from)?.pseudonym?.subject_id
    if (id) for (const subject of people.get(id) ?? []) leaving.add(subject)
  }
  return leaving
}

/** A group's items, sorted by what must be done with them. */
interface Routing {
  /** For each item, its result if that is already known, or else the list below that the item went to. */
  routes: (ItemResult | 'own' | 'contacts' | 'profiles')[]
  /** The events and changes of consent for subjects in the group's own sandbox. */
  own: { subject: Subject; item: Exclude<PlainItem, ValidatedContact | ValidatedProfile> }[]
  /** The changes of consent that also apply to the same people's subjects in other sandboxes. */
  mirrored: SubjectItem[]
  contacts: { subject: Subject; item: ValidatedContact }[]
  profiles: { subject: Subject; item: ValidatedProfile }[]
  /** The handle of each subject whose consent may change, for the journal. */
  handles: Map<Subject, Handle>
}

function route(
  items: (PlainItem | undefined)[],
  { enrolments, people, knownAs }: LockedPeople,
  sandbox: string,
): Routing {
  const own: Routing['own'] = []
  const mirrored: Routing['mirrored'] = []
  const contacts: Routing['contacts'] = []
  const profiles: Routing['profiles'] = []
  const handles: Routing['handles'] = new Map()
  const routes = items.map((item): Routing['routes'][number] => {
    if (!item) return ERASED
    const subject = knownAs(item.person)
    if (subject && item.kind === 'event') {
      own.push({ subject, item })
      return 'own'
    }
    const { handle, pseudonym } = enrolments.get(item.person) as EnrolmentStatus
    const subjects = (pseudonym && people.get(pseudonym.subject_id)) ?? []
    // A person who has a pseudonym and no subject is being erased at this moment.
    const isErased = subjects.length === 0 && (pseudonym !== null || isHandle(item.person))

    if (item.kind === 'contact') {
      // A dry run changes nobody's real address.
      if (!subjects[0] || sandbox !== REAL) return isErased ? ERASED : { status: 'applied' }
      contacts.push({ subject: subjects[0], item })
      return 'contacts'
    }

    if (item.kind === 'profile') {
      if (!subjects[0]) return isErased ? ERASED : CONSENT_MISSING
      const real = sandbox === REAL && subjects.find((each) => each.sandbox === REAL)
      if (real) profiles.push({ subject: real, item })
      return real ? 'profiles' : { status: 'applied' }
    }

    let isOwn = false
    for (const subject of subjects) {
      if (item.kind === 'consent') handles.set(subject, handle)
      if (subject.sandbox === sandbox) {
        own.push({ subject, item })
        isOwn = true
      } else if (item.kind === 'consent') {
        // Real consent holds in every sandbox. From a sandbox, only revocations reach the others.
        mirrored.push({ subject, item: sandbox === REAL ? item : { ...item, grants: [] } })
      }
    }
    if (isOwn) return 'own'
    if (item.kind === 'consent') return isErased && item.grants.length > 0 ? ERASED : item.result
    return isErased ? ERASED : CONSENT_MISSING
  })
  return { routes, own, mirrored, contacts, profiles, handles }
}

/** Returns each subject's latest tenant. Nothing of a rejected item is kept, not even its tenant. */
function tenantsIn(own: Routing['own'], results: ItemResult[]): Map<number, string> {
  const tenants = new Map<number, string>()
  own.forEach(({ subject, item }, index) => {
    if (item.tenant !== undefined && results[index]?.status !== 'rejected')
      tenants.set(subject.key, item.tenant)
  })
  return tenants
}

/** Addresses are stored before the commit, so that an action which these batches cause finds its address. */
async function saveContacts(
  contacts: Routing['contacts'],
  identities: IdentityClient<'ingest'>,
): Promise<ItemResult[]> {
  const outcomes = await identities.setContacts(
    contacts.map(({ subject, item }) => {
      return { subject: subject.id, kind: 'email', address: item.email, changed_at: item.changedAt }
    }),
  )
  return contacts.map((_, index) => {
    const status = outcomes[index]
    return status === 'applied' || status === 'outdated' ? { status } : ERASED
  })
}

async function applyRound(
  tx: Transaction,
  items: (PlainItem | undefined)[],
  locked: LockedPeople,
  context: GroupContext,
): Promise<{ results: ItemResult[]; triggers: SubjectTriggers }> {
  const { bundle, realBundle, sandbox, identities, journal, now } = context
  const { routes, own, mirrored, contacts, profiles, handles } = route(items, locked, sandbox)

  const granting = own.filter(
    ({ subject, item }) =>
      item.kind === 'consent' && item.grants.some((name) => !subject.consent.purposes.includes(name)),
  )
  await noteFirstGrants(
    tx,
    granting.map(({ subject }) => subject),
  )
  const mirror = new GroupProcessor(realBundle, now)
  const { results: ownResults, triggers, revocations } = await processInSlices(tx, own, context)
  await mirror.run(tx, mirrored)
  await saveTenants(tx, tenantsIn(own, ownResults))
  const contactResults = await saveContacts(contacts, identities)
  const revoked = sandbox === REAL ? revocations : mirror.revocations
  await clearRevokedProfiles(identities, revoked, realBundle ?? bundle)
  const profileResults = await saveProfiles(profiles, identities)
  await journal?.append(journalEntries(revoked, (subject) => handles.get(subject) as Handle))

  // Each list kept the order of the items, so each item's result is the next one of its list.
  let [nextOwn, nextContact, nextProfile] = [0, 0, 0]
  const results = routes.map((each) => {
    if (each === 'own') return ownResults[nextOwn++] as ItemResult
    if (each === 'profiles') return profileResults[nextProfile++] as ItemResult
    return each === 'contacts' ? (contactResults[nextContact++] as ItemResult) : each
  })
  return { results, triggers }
}

/**
 * Enrols and locks the items' people, and applies the items in order. `results` has one for each item. The triggers
 * that come before a merge go to `decide`, and the others are returned.
 */
export async function applyItems(
  tx: Transaction,
  given: ValidItem[],
  context: GroupContext,
  decide: (triggers: SubjectTriggers) => Promise<void>,
): Promise<{ results: ItemResult[]; subjectIdOf: GroupResult['subjectIdOf']; triggers: SubjectTriggers }> {
  const { cache, sandbox, identities, journal, now, afterEarlierGroups, afterCommit } = context
  const items = await resolveMerges(given, identities, sandbox)
  const known = knownAmong(sandbox === REAL ? items : [], cache)
  const enrolments = await admit(
    items.filter(({ person }) => !known.has(person)),
    identities,
  )
  const live = await applyTombstones(items, enrolments, { identities, journal, now })
  const byKey = new Map<number, Subject | undefined>()
  for (const key of known.values()) byKey.set(key, undefined)
  const people = await afterEarlierGroups(() =>
    lockSubjects(tx, subjectsNeeded(live, enrolments, sandbox), byKey),
  )
  const knownAs = (person: Person): Subject | undefined => byKey.get(known.get(person) as number)
  const leaving = subjectsMergedAway(live, enrolments, people)
  const isGone = (subject: Subject | undefined): boolean => !subject || leaving.has(subject)
  if ([...byKey.values()].some(isGone)) {
    for (const person of known.keys()) if (isGone(knownAs(person))) cache.keys.delete(person)
    throw new SubjectGone()
  }
  const locked = { enrolments, people, knownAs }
  let triggers: SubjectTriggers = new Map()
  const results = await applyInRounds(tx, live, locked, context, async (round, isLast) => {
    const applied = await applyRound(tx, round, locked, context)
    if (isLast) triggers = applied.triggers
    else await decide(applied.triggers)
    return applied.results
  })
  afterCommit(() => remember(enrolments, people, cache))
  const subjectIdOf = (person: Person): SubjectId | undefined => {
    const id = enrolments.get(person)?.pseudonym?.subject_id
    return (knownAs(person) ?? (id && people.get(id)?.[0]))?.id ?? id
  }
  return { results, subjectIdOf, triggers }
}
