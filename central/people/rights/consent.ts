import type { Bundle } from '../../../contracts/bundle.ts'
import type { ConsentReport } from '../../../protocols/admin/rights.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { instant } from '../../../protocols/time.ts'
import { appendRecords, newRecordId } from '../../audit/log.ts'
import { events } from '../../events/features/events.ts'
import { type ConsentUpdate, GroupProcessor, journalEntries } from '../../events/ingest/group-processor.ts'
import type { Transaction } from '../../storage/db/database.ts'
import type { Person } from '../identity/identifiers.ts'
import { clearRevokedProfiles } from '../subjects/profile-items.ts'
import { type ConsentChangeRow, consentHistories, REAL, type Subject } from '../subjects/subjects.ts'
import { type RightsContext, rightsEntry, withPerson } from './context.ts'

/** No service's source can have this name. */
const SOURCE = '(support)'

export const describeChange = ({ purpose, change, changed_at, recorded_at, source }: ConsentChangeRow) => ({
  purpose,
  change,
  changed_at: changed_at === null ? null : instant(changed_at),
  recorded_at: instant(recorded_at),
  source,
})

export async function consentOf(
  tx: Transaction,
  subject: Subject,
  bundle: Bundle | undefined,
): Promise<ConsentReport> {
  const purposes = [...(bundle?.purposes.values() ?? [])]
  return {
    purposes: Object.fromEntries(purposes.map((purpose) => [purpose.name, subject.consent.holds(purpose)])),
    history: (await consentHistories(tx, [subject.key])).map(describeChange),
  }
}

export async function showConsent(
  rights: RightsContext,
  person: Person,
  actor: string,
): Promise<ConsentReport> {
  const bundle = await rights.realBundle()
  return withPerson(rights, { person, reason: 'consent_history' }, async (tx, [subject]) => {
    if (subject.sandbox !== REAL)
      throw new PulseError('not_found', 'central knows that person only from a channel that it dry-runs')
    const report = await consentOf(tx, subject, bundle)
    await appendRecords(tx, [
      rightsEntry('consent.viewed', rights.clock(), { subject_id: subject.id, actor }),
    ])
    return report
  })
}

/**
 * Returns the purposes of every channel's bundle, and those for which the person has given an answer or has
 * events.
 */
async function purposesFor(
  tx: Transaction,
  subjects: Subject[],
  bundles: (Bundle | undefined)[],
): Promise<string[]> {
  const stored = await tx
    .on(events)
    .selectFrom('events')
    .select('purpose')
    .distinct()
    .where(
      'subject',
      'in',
      subjects.map(({ key }) => key),
    )
    .execute()
  return [
    ...new Set([
      ...bundles.flatMap((bundle) => [...(bundle?.purposes.values() ?? [])].map(({ name }) => name)),
      ...subjects.flatMap(({ consent }) => consent.purposes),
      ...stored.flatMap(({ purpose }) => purpose ?? []),
    ]),
  ]
}

/** Revokes consent as the person would. If no purposes are named, it revokes all that could concern them. */
export async function withdrawConsent(
  rights: RightsContext,
  { identity: person, purposes: named }: { identity: Person; purposes?: string[] | undefined },
  actor: string,
): Promise<ConsentReport> {
  const { journal, clock } = rights
  const bundle = await rights.realBundle()
  if (!bundle)
    throw new PulseError('no_contract', 'central has no contract to take the purposes from', 'unknown')
  const bundles = await Promise.all(rights.peer.channels.map((channel) => rights.bundleOf(channel, clock())))

  return withPerson(
    rights,
    { person, reason: 'withdrawal', sandboxes: [REAL] },
    async (tx, subjects, handle) => {
      const known = await purposesFor(tx, subjects, [bundle, ...bundles])
      const purposes = named ?? known
      const unknown = purposes.find((name) => !known.includes(name))
      if (unknown)
        throw new PulseError(
          'unknown_purpose',
          `there is no purpose "${unknown}"; there are ${known.join(', ')}`,
          'usage',
        )

      const now = clock()
      const revocation = { revocations: purposes, revokedAt: now, revocationId: newRecordId(now) }
      const item: ConsentUpdate = {
        kind: 'consent',
        source: SOURCE,
        grants: [],
        grantedAt: 0,
        ...revocation,
        result: { status: 'applied' },
      }
      const processor = new GroupProcessor(bundle, now)
      await processor.run(
        tx,
        subjects.map((subject) => ({ subject, item })),
      )
      await clearRevokedProfiles(rights.identity.rights, processor.revocations, bundle)
      await journal?.append(journalEntries(processor.revocations, () => handle))
      const report = await consentOf(tx, subjects[0], bundle)
      await appendRecords(tx, [
        rightsEntry('consent.withdrawn', now, { subject_id: subjects[0].id, purposes, actor }),
      ])
      return report
    },
  )
}
