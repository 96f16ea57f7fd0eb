import type { Bundle } from '../../../contracts/bundle.ts'
import type { ConsentReport } from '../../../protocols/admin/rights.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { instant, pause, SECOND } from '../../../protocols/time.ts'
import { appendRecords, newRecordId } from '../../audit/log.ts'
import { events } from '../../events/features/events.ts'
import { hasPendingRevocation } from '../../events/features/store.ts'
import { type ConsentUpdate, GroupProcessor, journalEntries } from '../../events/ingest/group-processor.ts'
import type { Transaction } from '../../storage/db/database.ts'
import { question } from '../../storage/questions/question.ts'
import type { Person, SubjectId } from '../identity/identifiers.ts'
import { clearRevokedProfiles } from '../subjects/profile-items.ts'
import {
  type ConsentChangeRow,
  consentHistories,
  lockSubjects,
  REAL,
  type Subject,
} from '../subjects/subjects.ts'
import { findPerson, type RightsContext, rightsEntry, subjectsOf } from './context.ts'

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
  const { id } = await findPerson(rights, person, 'consent_history')
  return rights.database.transaction(async (tx) => {
    const [subject] = await subjectsOf(tx, id)
    if (subject.sandbox !== REAL)
      throw new PulseError('not_found', 'central knows that person only from a channel that it dry-runs')
    const report = await consentOf(tx, subject, bundle)
    await appendRecords(tx, [
      rightsEntry('consent.viewed', rights.clock(), { subject_id: subject.id, actor }),
    ])
    return report
  })
}

/** The purposes for which a person has given an answer or has events. */
export const OWN_PURPOSES = question(
  'own purposes',
  async ({ tx }, { id }: { id: SubjectId }) => {
    const subjects = (await lockSubjects(tx, new Map([[id, []]]))).get(id) ?? []
    const purposes = subjects.flatMap(({ consent }) => consent.purposes)
    for (const { key } of subjects) {
      const stored = tx
        .on(events)
        .selectFrom('events')
        .select('purpose')
        .distinct()
        .where('subject', '=', key)
      purposes.push(...(await stored.execute()).map(({ purpose }) => purpose))
    }
    return purposes
  },
  { needsPrimary: true },
)

/** Checks the named purposes. With none, it returns every channel's and the person's own. */
async function purposesFor(
  rights: RightsContext,
  id: SubjectId,
  named: string[] | undefined,
): Promise<string[]> {
  const { peer, questions, clock } = rights
  const bundles = await Promise.all([
    rights.realBundle(),
    ...peer.channels.map((channel) => rights.bundleOf(channel, clock())),
  ])
  const declared = bundles.flatMap((bundle) => [...(bundle?.purposes.values() ?? [])].map(({ name }) => name))
  if (named?.every((name) => declared.includes(name))) return named
  const known = [...new Set([...declared, ...(await questions.ask(OWN_PURPOSES, { id }))])]
  const unknown = named?.find((name) => !known.includes(name))
  if (unknown)
    throw new PulseError(
      'unknown_purpose',
      `there is no purpose "${unknown}"; there are ${known.join(', ')}`,
      'usage',
    )
  return named ?? known
}

/** A large person's events are deleted after the revocation has been committed. */
async function untilDeleted({ database }: RightsContext, keys: number[], signal: AbortSignal): Promise<void> {
  while (!signal.aborted && (await database.transaction((tx) => hasPendingRevocation(tx, keys))))
    await pause(SECOND / 10, signal)
}

/** Revokes consent as the person would. If no purposes are named, it revokes all that could concern them. */
export async function withdrawConsent(
  rights: RightsContext,
  { identity: person, purposes: named }: { identity: Person; purposes?: string[] | undefined },
  actor: string,
  signal: AbortSignal,
): Promise<ConsentReport> {
  const { journal, clock } = rights
  const bundle = await rights.realBundle()
  if (!bundle)
    throw new PulseError('no_contract', 'central has no contract to take the purposes from', 'unknown')
  const { id, handle } = await findPerson(rights, person, 'withdrawal')
  const purposes = await purposesFor(rights, id, named)

  const { report, keys } = await rights.database.transaction(async (tx) => {
    const subjects = await subjectsOf(tx, id, [REAL])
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
    return { report, keys: subjects.map(({ key }) => key) }
  })
  await untilDeleted(rights, keys, signal)
  return report
}
