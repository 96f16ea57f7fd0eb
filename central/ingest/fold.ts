import type { Bundle } from '../../contracts/bundle.ts'
import type { Metric } from '../../contracts/semantic.ts'
import { type ItemResult, rejected } from '../../protocols/telemetry/receipt.ts'
import type { Transaction } from '../db/database.ts'
import { eraseInputs } from '../decisions/issue.ts'
import type { Trigger } from '../decisions/plan.ts'
import {
  DELETED,
  deleteEvents,
  type EventKey,
  type EventRow,
  eventKey,
  events,
  findEvents,
} from '../features/events.ts'
import type { RunningFeatures } from '../features/running.ts'
import { loadFeatures, type Outlook, saveFeatures } from '../features/store.ts'
import { TIMELESS } from '../subjects/consent.ts'
import {
  appliedRevocations,
  type ConsentChange,
  type RevocationKey,
  revocationKey,
  type Subject,
  saveConsent,
} from '../subjects/subjects.ts'
import type { ScreenedConsent, ScreenedEvent } from './screen.ts'

export interface Step {
  subject: Subject
  item: ScreenedEvent | ScreenedConsent
}

const ACCEPTED: ItemResult = { status: 'accepted' }
const DUPLICATE: ItemResult = { status: 'duplicate' }
export const CONSENT_MISSING: ItemResult = rejected('consent_missing')

/** A subject's consent in the forms that rules and metrics read. It is made anew when consent changes. */
interface Permissions {
  consent: Record<string, boolean>
  allows(metric: Metric): boolean
  /** The purposes behind the features that it may have. */
  featurePurposes: string[]
}

/** Applies a group's items in order, in memory, between one bulk read and one bulk write. */
export class Fold {
  readonly triggers = new Map<Subject, Trigger[]>()
  readonly #metrics: Metric[]
  readonly #permissions = new Map<Subject, Permissions>()
  readonly #sharedPermissions = new Map<string, Permissions>()
  readonly #newEvents: EventRow[] = []
  readonly #changedFeatures = new Map<number, RunningFeatures>()
  readonly #changedSubjects = new Set<Subject>()
  readonly #changes: ConsentChange[] = []
  #features = new Map<number, RunningFeatures>()
  #seen = new Map<string, EventRow>()
  #revoked = new Set<string>()

  constructor(
    private readonly bundle: Bundle | undefined,
    private readonly now: number,
  ) {
    this.#metrics = [...(bundle?.metrics.values() ?? [])]
  }

  /** Reads all that the steps can need. Their subjects must be locked. */
  async load(tx: Transaction, steps: Step[]): Promise<void> {
    const outlooks = new Map<Subject, Outlook>()
    const keys: EventKey[] = []
    const revocations: RevocationKey[] = []
    for (const { subject, item } of steps) {
      const { key } = subject
      const outlook = outlooks.get(subject) ?? {
        subject: key,
        until: -Infinity,
        mayRevoke: false,
        mayWant: this.#permissionsOf(subject).allows,
      }
      outlooks.set(subject, outlook)
      if (item.kind === 'event') {
        outlook.until = Math.max(outlook.until, item.emittedAt)
        keys.push({ event_id: item.id, subject: key, source: item.source })
      } else {
        outlook.mayRevoke ||= item.revocations.length > 0
        if (item.grants.length > 0) outlook.mayWant = () => true
        for (const purpose of item.revocations)
          revocations.push({ subject: key, purpose, change_id: item.revocationId })
      }
    }
    this.#seen = await findEvents(tx, keys)
    this.#revoked = await appliedRevocations(tx, revocations)
    this.#features = await loadFeatures(tx, this.#metrics, [...outlooks.values()])
  }

  apply({ subject, item }: Step): ItemResult {
    return item.kind === 'event' ? this.#event(subject, item) : this.#consent(subject, item)
  }

  /** What a revocation deletes goes before the new rows, which it has already dealt with. */
  async save(tx: Transaction): Promise<void> {
    for (const { subject, purpose, change } of this.#changes) {
      if (change !== 'revoke' || !this.#changedFeatures.has(subject)) continue
      await deleteEvents(tx, subject, purpose)
      await eraseInputs(tx, subject, purpose)
    }
    await saveConsent(tx, this.#changedSubjects, this.#changes)
    await tx.insert(events, this.#newEvents)
    await saveFeatures(tx, this.#changedFeatures)
  }

  #event(subject: Subject, event: ScreenedEvent): ItemResult {
    const { id, source, type, purposes, emittedAt, fields } = event
    if (!purposes.every((purpose) => subject.consent.holds(purpose, emittedAt))) return CONSENT_MISSING

    const purpose = purposes[0].name
    const row: EventRow = {
      event_id: id,
      subject: subject.key,
      source,
      emitted_at: emittedAt,
      ingested_at: this.now,
      event_type: type,
      purpose,
      contract_id: event.contract,
      fields: JSON.stringify(fields),
    }
    const key = eventKey(row)
    const earlier = this.#seen.get(key)
    if (earlier) {
      const isSame = earlier.fields === null || (earlier.event_type === type && earlier.fields === row.fields)
      return isSame
        ? DUPLICATE
        : rejected('event_id_reused', 'this event_id was used for another type or fields')
    }
    this.#seen.set(key, row)
    this.#newEvents.push(row)

    const { consent, allows, featurePurposes } = this.#permissionsOf(subject)
    const features = this.#changing(subject).add({ type, purpose, emittedAt, fields }, allows)
    if (this.bundle?.rules.byEvent.has(type)) {
      const triggers = this.triggers.get(subject) ?? []
      this.triggers.set(subject, triggers)
      triggers.push({
        event: { type, emitted_at: emittedAt, fields: event.readable },
        eventId: id,
        features,
        consent,
        purposes: featurePurposes.includes(purpose) ? featurePurposes : [...featurePurposes, purpose],
        isErased: false,
      })
    }
    return ACCEPTED
  }

  #consent(subject: Subject, item: ScreenedConsent): ItemResult {
    const note = (
      purpose: string,
      change: ConsentChange['change'],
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
      })
      this.#changedSubjects.add(subject)
      this.#permissions.delete(subject)
    }
    for (const purpose of item.grants) {
      if (subject.consent.grant(purpose, item.grantedAt))
        note(purpose, 'grant', `${item.grantedAt}`, item.grantedAt)
    }
    for (const purpose of item.revocations) {
      const key = revocationKey({ subject: subject.key, purpose, change_id: item.revocationId })
      if (this.#revoked.has(key)) continue
      this.#revoked.add(key)
      subject.consent.revoke(purpose, item.revokedAt)
      note(purpose, 'revoke', item.revocationId, item.revokedAt)
      this.#forget(subject, purpose)
    }
    return item.result
  }

  #forget(subject: Subject, purpose: string): void {
    // A subject with no events has nothing to delete, as with most "no" answers in an import.
    if (this.#features.get(subject.key)?.hasEvents === false && !this.#changedFeatures.has(subject.key))
      return
    this.#changing(subject).forget(purpose)
    for (const row of this.#seen.values()) {
      if (row.subject === subject.key && row.purpose === purpose) Object.assign(row, DELETED)
    }
    for (const trigger of this.triggers.get(subject) ?? [])
      trigger.isErased ||= trigger.purposes.includes(purpose)
  }

  #changing({ key }: Subject): RunningFeatures {
    const features = this.#features.get(key) as RunningFeatures
    this.#changedFeatures.set(key, features)
    return features
  }

  /** Most subjects have answered alike, and share one object. */
  #permissionsOf(subject: Subject): Permissions {
    const known = this.#permissions.get(subject)
    if (known) return known
    const purposes = [...(this.bundle?.purposes.values() ?? [])]
    const answers = purposes.map((purpose) => subject.consent.holds(purpose))
    const pattern = answers.join()
    let permissions = this.#sharedPermissions.get(pattern)
    if (!permissions) {
      const consent = Object.fromEntries(purposes.map(({ name }, index) => [name, answers[index] as boolean]))
      const allowed = new Set(
        this.#metrics.filter((metric) => metric.purposes.every((name) => consent[name])),
      )
      const featurePurposes = [...new Set([...allowed].flatMap((metric) => metric.purposes))]
      permissions = { consent, allows: (metric) => allowed.has(metric), featurePurposes }
      this.#sharedPermissions.set(pattern, permissions)
    }
    this.#permissions.set(subject, permissions)
    return permissions
  }
}
