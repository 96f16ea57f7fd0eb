import type { Bundle } from '../../../contracts/bundle.ts'
import { samplesSubject } from '../../../contracts/telemetry/sampling.ts'
import { DEVICE_SOURCE } from '../../../protocols/devices/batch.ts'
import { type ItemResult, rejected, SAMPLED_OUT } from '../../../protocols/telemetry/receipt.ts'
import { DAY } from '../../../protocols/time.ts'
import { recheckCohorts } from '../../actions/cohort-members.ts'
import type { DecisionTrigger } from '../../decisions/engine/plan.ts'
import { eraseInputs, eraseInputsOfWaiting } from '../../decisions/engine/revoked-inputs.ts'
import { forgetExposures } from '../../decisions/experiments/assignments/participants.ts'
import { type Handle, lookupIn } from '../../people/identity/identifiers.ts'
import type { JournalEntry } from '../../people/identity/journal.ts'
import { type Consent, TIMELESS } from '../../people/subjects/consent.ts'
import {
  appliedRevocations,
  type ConsentChangeRow,
  REAL,
  type RevocationKey,
  revocationKey,
  type Subject,
  saveConsent,
} from '../../people/subjects/subjects.ts'
import type { Transaction } from '../../storage/db/database.ts'
import { isRevoking, noteGrant, noteWaiting } from '../features/backlog.ts'
import { noteDeletions, noteRegrants } from '../features/deletions.ts'
import { type HashedKey, moveRecentKeys } from '../features/duplicate-keys.ts'
import {
  deleteEvents,
  type EventSample,
  eventKey,
  findEvents,
  insertEvents,
  type NewEventRow,
} from '../features/events.ts'
import { type Permissions, permissionsUnder } from '../features/permissions.ts'
import { RetentionGroups } from '../features/retention-groups.ts'
import { type LoadHint, NO_LAYER, type RunningFeatures } from '../features/running.ts'
import { SamplingGaps } from '../features/sampling-gaps.ts'
import { deleteDroppedRemainders, loadFeatures, saveFeatures } from '../features/store.ts'
import { ExpiredArrivals } from '../retention/arrivals.ts'
import type { RetentionPolicies } from '../retention/policies.ts'
import type { ValidatedConsent, ValidatedEvent } from './validate.ts'

export type ConsentUpdate = Omit<ValidatedConsent, 'person'>

/** Returns the ids under which a revocation may already have been applied, its own id first. */
export const revocationIds = ({ revocationId, formerRevocationId }: ConsentUpdate): string[] =>
  formerRevocationId ? [revocationId, formerRevocationId] : [revocationId]

export interface SubjectItem {
  subject: Subject
  item: ValidatedEvent | ConsentUpdate
}

const ACCEPTED: ItemResult = { status: 'accepted' }
const DUPLICATE: ItemResult = { status: 'duplicate' }
const OUTDATED: ItemResult = { status: 'outdated' }
export const CONSENT_MISSING: ItemResult = rejected('consent_missing')

const NOTHING_REVOKED: readonly string[] = []

/**
 * Whether an event repeats a stored one. Two copies that came under different contracts are compared as
 * today's contract reads them.
 */
function isRepeatOf(
  earlier: NewEventRow | null,
  row: NewEventRow,
  { type, readable }: ValidatedEvent,
): boolean {
  if (earlier === null) return true
  if (earlier.event_type !== row.event_type) return false
  if (earlier.fields === row.fields) return true
  // A null is stored only for the erased pseudonym of a search query, which leaves nothing to compare.
  if (Object.values(JSON.parse(earlier.fields)).includes(null)) return true
  const { fromStored, keepable } = type
  if (earlier.contract_id === row.contract_id)
    return JSON.stringify(keepable(JSON.parse(earlier.fields))) === row.fields
  return JSON.stringify(type.readable(fromStored(JSON.parse(earlier.fields)))) === JSON.stringify(readable)
}

const MAX_PURPOSES_ANSWERED = 256
/** How many stored events may be read to build missing totals. The subjects beyond that get a backlog. */
const BUILD_BUDGET = 5000

/** Applies a group's items in order, in memory, between one bulk read and one bulk write. */
export class GroupProcessor {
  readonly triggers = new Map<Subject, DecisionTrigger[]>()
  /** The revocations that took effect, with the time up to which they override grants. */
  readonly revocations: {
    subject: Subject
    purpose: string
    change_id: string
    revoked_at: number
    source: string
  }[] = []
  readonly #permit: (consent: Consent) => Permissions
  readonly #permissions = new Map<Subject, Permissions>()
  readonly #gaps: SamplingGaps
  readonly #expired: ExpiredArrivals | undefined
  readonly #groups: RetentionGroups
  readonly #changedFeatures = new Map<number, RunningFeatures>()
  readonly #changedSubjects = new Set<Subject>()
  readonly #changes: ConsentChangeRow[] = []
  #features = new Map<number, RunningFeatures>()
  #newEvents: NewEventRow[] = []
  /** The duplicate key of each event, at the index of its item. */
  readonly #keys: HashedKey[] = []
  /** The earlier event for each duplicate key, or null if it has been deleted. */
  readonly #seen = new Map<string, NewEventRow | null>()
  #revoked = new Set<string>()

  constructor(
    private readonly bundle: Bundle | undefined,
    private readonly now: number,
    private readonly sandbox: string = REAL,
    /** This may be left out when only changes of consent are processed. */
    private readonly retention?: RetentionPolicies,
    gaps = new SamplingGaps(),
  ) {
    this.#gaps = gaps
    this.#groups = new RetentionGroups(sandbox)
    this.#expired = retention && new ExpiredArrivals(retention, sandbox, now)
    this.#permit = permissionsUnder(bundle)
  }

  /** Returns each item's result. The items' subjects must be locked. */
  async run(tx: Transaction, items: SubjectItem[]): Promise<ItemResult[]> {
    if (items.length === 0) return []
    await this.#load(tx, items)
    const results = items.map(({ subject, item }, index) =>
      item.kind === 'event'
        ? this.#event(subject, item, this.#keys[index] as HashedKey)
        : this.#consent(subject, item),
    )
    await this.#save(tx)
    return results
  }

  async #load(tx: Transaction, items: SubjectItem[]): Promise<void> {
    const hints = new Map<number, LoadHint>()
    const revocations: RevocationKey[] = []
    const layer = this.bundle ?? NO_LAYER
    const countsDistinct = layer.aggregates.some(({ spec }) => spec.input === 'digest')
    await this.#expired?.detectExpired(items.map(({ item }) => item).filter((item) => item.kind === 'event'))
    for (const { subject, item } of items) {
      const { key } = subject
      const hint: LoadHint = hints.get(key) ?? {
        from: Infinity,
        until: -Infinity,
        mayRevoke: false,
        mayGrant: false,
        allows: this.#permissionsOf(subject).allows,
        events: countsDistinct ? [] : undefined,
      }
      hints.set(key, hint)
      if (item.kind === 'event') {
        hint.from = Math.min(hint.from, item.emittedAt)
        hint.until = Math.max(hint.until, this.#expired?.horizonFor(item) ?? item.emittedAt)
        hint.events?.push({ type: item.type.storedName, emittedAt: item.emittedAt, fields: item.fields })
      } else {
        hint.mayRevoke ||= item.revocations.length > 0
        hint.mayGrant ||= item.grants.some((purpose) => this.#lacks(subject, purpose))
        for (const purpose of item.revocations)
          for (const change_id of revocationIds(item)) revocations.push({ subject: key, purpose, change_id })
      }
    }
    this.#revoked = await appliedRevocations(tx, revocations)
    this.#features = await loadFeatures(tx, layer, hints, BUILD_BUDGET)
    await this.#loadEarlierCopies(tx, items)
    await this.#gaps.load(tx, layer.aggregates)
  }

  async #loadEarlierCopies(tx: Transaction, items: SubjectItem[]): Promise<void> {
    const duplicates =
      items.some(({ item }) => item.kind === 'event') && (await this.retention?.duplicateKeys())
    if (!duplicates) return
    const keys: (HashedKey & { emitted_at: number })[] = []
    items.forEach(({ subject, item }, index) => {
      if (item.kind !== 'event') return
      const { id: event_id, source, emittedAt: emitted_at } = item
      const digest = duplicates.digestOf(subject.key, source, event_id)
      const key = { subject: subject.key, source, event_id, digest, emitted_at }
      this.#keys[index] = key
      keys.push(key)
    })
    const copies = await duplicates.knownAmong(tx, keys, this.#features)
    const stored = await findEvents(tx, copies)
    for (const copy of copies) this.#seen.set(copy.digest, stored.get(eventKey(copy)) ?? null)
  }

  /**
   * A revocation's deletions run before the new rows are inserted, because it has already been applied to
   * those in memory.
   */
  async #save(tx: Transaction): Promise<void> {
    for (const { subject, purpose, change } of this.#changes) {
      const running = this.#changedFeatures.get(subject)
      if (change !== 'revoke' || !running) continue
      if (isRevoking(running.backlog, purpose)) await eraseInputsOfWaiting(tx, subject, purpose)
      else {
        await deleteEvents(tx, subject, purpose)
        await eraseInputs(tx, subject, purpose)
      }
    }
    if (this.revocations.length > 0) await this.#announceRevocations(tx)
    await saveConsent(tx, this.#changedSubjects, this.#changes)
    await noteRegrants(tx, this.#changedSubjects)
    await insertEvents(tx, this.#newEvents)
    await moveRecentKeys(tx, this.#changedFeatures)
    await deleteDroppedRemainders(tx, this.#changedFeatures)
    await this.#expired?.save(tx)
    await saveFeatures(tx, this.#changedFeatures)
    // Sampling in a sandbox leaves nothing out of the real history.
    if (this.sandbox === REAL) await this.#gaps.save(tx)
  }

  async #announceRevocations(tx: Transaction): Promise<void> {
    await forgetExposures(tx, this.revocations)
    const real = this.revocations.filter(({ subject }) => subject.sandbox === REAL)
    await noteDeletions(
      tx,
      real.map(({ subject, purpose }) => ({
        reason: 'revocation',
        subject_id: subject.id,
        subject_key: subject.key,
        purpose,
      })),
    )
    await recheckCohorts(
      tx,
      real.map(({ subject }) => subject.key),
    )
  }

  #event(subject: Subject, event: ValidatedEvent, { digest }: HashedKey): ItemResult {
    const { id, source, purposes, emittedAt, fields, sampled } = event
    const { name, storedName: type } = event.type
    if (!purposes.every((purpose) => subject.consent.holds(purpose, emittedAt, event.statedAt)))
      return CONSENT_MISSING

    if (sampled) this.#gaps.note(type, emittedAt)
    if (sampled && !samplesSubject(sampled, subject.id)) return SAMPLED_OUT

    const sample: EventSample | undefined = sampled && {
      rate: sampled.sampleRate,
      strategy: sampled.sampleStrategy,
    }
    const running = this.#features.get(subject.key) as RunningFeatures
    const purpose = purposes[0].name
    const lifetime = Math.max(event.type.retentionDays, (this.now - emittedAt) / DAY)
    const row: NewEventRow = {
      event_id: id,
      subject: subject.key,
      source,
      emitted_at: emittedAt,
      ingested_at: this.now,
      event_type: type,
      purpose,
      contract_id: event.contract,
      fields: JSON.stringify(fields),
      arrival: running.arrivals,
      sample: sample ? JSON.stringify(sample) : null,
      waited_ms: event.waitedMs ?? null,
      retention_group: this.#groups.of(type, event.contract, lifetime),
    }
    const earlier = this.#seen.get(digest)
    if (earlier !== undefined) {
      return isRepeatOf(earlier, row, event)
        ? DUPLICATE
        : rejected('event_id_reused', 'this event_id was used for another type or fields')
    }
    this.#seen.set(digest, row)
    running.recentKeys += digest
    const isTooOld = this.#expired?.take(event, subject, running, row)
    if (!isTooOld) this.#newEvents.push(row)

    this.#changedFeatures.set(subject.key, running)
    if (running.backlog) {
      noteWaiting(running.backlog, running.arrivals++, emittedAt, this.bundle?.id)
      return ACCEPTED
    }
    const { consent, allows } = this.#permissionsOf(subject)
    running.add({ type, purpose, emittedAt, fields, arrival: running.arrivals }, allows)
    if (this.bundle?.rules.byEvent.has(name)) {
      const { features, subject: dimensions } = running.read(allows, this.#gaps)
      const trigger = {
        event: { type: name, emitted_at: emittedAt, waited_ms: event.waitedMs, fields: event.readable },
        eventId: isTooOld ? '' : id,
        features,
        subject: dimensions,
        consent,
        purposes: [purpose],
        revoked: NOTHING_REVOKED,
      }
      if (!this.triggers.get(subject)?.push(trigger)) this.triggers.set(subject, [trigger])
    }
    return ACCEPTED
  }

  #consent(subject: Subject, item: ConsentUpdate): ItemResult {
    const note = (
      purpose: string,
      change: ConsentChangeRow['change'],
      change_id: string,
      time: number,
    ): void => {
      const changed_at = time === TIMELESS ? null : time
      const { source } = item
      this.#changes.push({
        subject: subject.key,
        purpose,
        change,
        change_id,
        changed_at,
        recorded_at: this.now,
        source,
        arrival: (this.#features.get(subject.key) as RunningFeatures).arrivals,
      })
      this.#changedSubjects.add(subject)
      this.#permissions.delete(subject)
    }
    for (const purpose of item.grants) {
      const { backlog, arrivals } = this.#features.get(subject.key) as RunningFeatures
      const isNews = backlog && this.#lacks(subject, purpose)
      if (!subject.consent.grant(purpose, item.grantedAt, item.statedGrant)) continue
      note(purpose, 'grant', `${item.grantedAt}`, item.grantedAt)
      if (!isNews) continue
      noteGrant(backlog, purpose, arrivals)
      this.#changing(subject)
    }
    for (const purpose of item.revocations) {
      const keyOf = (change_id: string) => revocationKey({ subject: subject.key, purpose, change_id })
      const isRepeat = revocationIds(item).some((id) => this.#revoked.has(keyOf(id)))
      if (isRepeat || this.#exceedsPurposeLimit(subject, purpose, item)) continue
      this.#revoked.add(keyOf(item.revocationId))
      subject.consent.revoke(purpose, item.revokedAt, item.statedRevocation, item.revocationMadeAt)
      note(purpose, 'revoke', item.revocationId, item.revokedAt)
      const revoked_at = subject.consent.revokedAt(purpose) as number
      this.revocations.push({
        subject,
        purpose,
        change_id: item.revocationId,
        revoked_at,
        source: item.source,
      })
      this.#forget(subject, purpose)
    }
    const isOverridden = (purpose: string): boolean =>
      subject.consent.isOutdated(purpose, item.grantedAt, item.statedGrant)
    return item.grants.some(isOverridden) ? OUTDATED : item.result
  }

  /**
   * Whether a device revokes one unknown purpose too many. A revocation counts even for a purpose that the
   * bundle lacks, so the number of those must be limited.
   */
  #exceedsPurposeLimit({ consent }: Subject, purpose: string, { source }: ConsentUpdate): boolean {
    if (source !== DEVICE_SOURCE || this.bundle?.purposes.has(purpose)) return false
    const answered = consent.purposes
    return answered.length >= MAX_PURPOSES_ANSWERED && !answered.includes(purpose)
  }

  #forget(subject: Subject, purpose: string): void {
    if (this.#features.get(subject.key)?.isUntouched) return
    this.#changing(subject).forget(purpose)
    const isKept = (row: NewEventRow): boolean => row.subject !== subject.key || row.purpose !== purpose
    for (const [digest, row] of this.#seen) if (row && !isKept(row)) this.#seen.set(digest, null)
    this.#newEvents = this.#newEvents.filter(isKept)
    this.#expired?.forget(subject, purpose)
    for (const trigger of this.triggers.get(subject) ?? []) trigger.revoked = [...trigger.revoked, purpose]
  }

  #lacks(subject: Subject, purpose: string): boolean {
    return this.#permissionsOf(subject).consent[purpose] !== true
  }

  #changing({ key }: Subject): RunningFeatures {
    const features = this.#features.get(key) as RunningFeatures
    this.#changedFeatures.set(key, features)
    return features
  }

  /** Returns a subject's permissions, which are cached until their consent changes. */
  #permissionsOf(subject: Subject): Permissions {
    const permissions = this.#permissions.get(subject) ?? this.#permit(subject.consent)
    this.#permissions.set(subject, permissions)
    return permissions
  }
}

/**
 * Returns the journal's entries for the revocations that took effect on real subjects. The journal knows a
 * person by their first pseudonym, so that entries from before and after a salt rotation agree.
 */
export function journalEntries(
  revocations: GroupProcessor['revocations'],
  handleOf: (subject: Subject) => Handle,
): JournalEntry[] {
  return revocations
    .filter(({ subject }) => subject.sandbox === REAL)
    .map(({ subject, ...revocation }) => ({
      kind: 'revocation',
      lookup: lookupIn(handleOf(subject)),
      subject_id: subject.origin,
      ...revocation,
    }))
}
