import type { Bundle } from '../../../contracts/bundle.ts'
import type { Problem } from '../../../daemon/role.ts'
import type { Peer } from '../../../dht/peer.ts'
import { PulseError } from '../../../protocols/errors.ts'
import type { Log } from '../../../protocols/runtime/log.ts'
import type { Clock } from '../../../protocols/time.ts'
import { type AuditEntry, metaEntry } from '../../audit/log.ts'
import type { Database, Transaction } from '../../storage/db/database.ts'
import type { Questions } from '../../storage/questions/questions.ts'
import type { IdentityClients } from '../identity/callers.ts'
import type { EnrolmentStatus } from '../identity/enrolment.ts'
import type { Handle, Person, SubjectId } from '../identity/identifiers.ts'
import type { Journal } from '../identity/journal.ts'
import { lockSubjects, type Subject } from '../subjects/subjects.ts'

/** What answering a person's request needs. */
export interface RightsContext {
  database: Database
  questions: Questions
  identity: Pick<IdentityClients, 'rights' | 'recovery'>
  journal: Journal | undefined
  peer: Peer
  /** The channels that central acts on. */
  channels: string[]
  /** The bundle that the real subjects' features are kept under. */
  realBundle(): Promise<Bundle | undefined>
  bundleOf(channel: string, now: number): Promise<Bundle | undefined>
  blocker(): Problem | undefined
  clock: Clock
  log: Log
}

/** Builds an audit entry in the class that the compliance role may read. */
export function rightsEntry(kind: string, now: number, details: object): AuditEntry {
  return { ...metaEntry(kind, now, details), auditClass: 'data_rights' }
}

const notFound = (): PulseError =>
  new PulseError('not_found', 'central holds nothing about anyone of that identity')

export interface FoundPerson {
  id: SubjectId
  handle: Handle
}

export async function findPerson(
  { identity }: RightsContext,
  person: Person,
  reason: string,
): Promise<FoundPerson> {
  const [{ handle, pseudonym }] = (await identity.rights.standings([person], reason)) as [EnrolmentStatus]
  if (!pseudonym) throw notFound()
  return { id: pseudonym.subject_id, handle }
}

/** Locks all of a person's subjects, and returns them by their sandboxes. The real one, if there is one, is first. */
export async function subjectsOf(
  tx: Transaction,
  id: SubjectId,
  sandboxes: string[] = [],
): Promise<[Subject, ...Subject[]]> {
  const found = (await lockSubjects(tx, new Map([[id, sandboxes]]))).get(id) ?? []
  const [first, ...others] = found.sort((a, b) => (a.sandbox < b.sandbox ? -1 : 1))
  if (!first) throw notFound()
  return [first, ...others]
}
