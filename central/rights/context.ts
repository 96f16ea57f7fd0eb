import type { Bundle } from '../../contracts/bundle.ts'
import type { Problem } from '../../daemon/role.ts'
import type { Log } from '../../dht/log.ts'
import type { Peer } from '../../dht/peer.ts'
import { PulseError } from '../../protocols/errors.ts'
import type { Identity } from '../../protocols/telemetry/batch.ts'
import type { Clock } from '../../protocols/time.ts'
import type { Database, Transaction } from '../db/database.ts'
import type { Journal } from '../identity/journal.ts'
import type { IdentityMapping } from '../identity/mapping.ts'
import { lockSubjects, REAL, type Subject } from '../subjects/subjects.ts'

/** What it takes to answer a person's request. */
export interface Rights {
  database: Database
  identities: IdentityMapping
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

/** Runs `work` with all of a person's subjects locked. The real one, if there is one, comes first. */
export async function withPerson<T>(
  { database, identities }: Rights,
  { identity, sandboxes = [] }: { identity: Identity; sandboxes?: string[] },
  work: (tx: Transaction, subjects: [Subject, ...Subject[]]) => Promise<T>,
): Promise<T> {
  const { id } = await identities.standingOf(identities.lookupOf(identity))
  return database.transaction(async (tx) => {
    const found = id ? (await lockSubjects(tx, new Map([[id, sandboxes]]))).get(id) : []
    const [first, ...others] = (found ?? []).sort(
      (a, b) => Number(b.sandbox === REAL) - Number(a.sandbox === REAL),
    )
    if (!first) throw new PulseError('not_found', 'central holds nothing about anyone of that identity')
    return work(tx, [first, ...others])
  })
}
