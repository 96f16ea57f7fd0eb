import type { Bundle } from '../../contracts/bundle.ts'
import type { Core } from '../core.ts'
import { replayRevocations } from '../events/ingest/replay.ts'
import { RetentionPolicies } from '../events/retention/policies.ts'
import { handleOf, type Pseudonym, type SubjectId } from './identity/identifiers.ts'
import {
  inPages,
  type Journal,
  type JournalEntry,
  type MergeEntry,
  type RefusalEntry,
} from './identity/journal.ts'
import { lockParties, mergedAmong, mergePeople } from './merging/merge.ts'
import { inheritLateRefusals } from './merging/refusals.ts'
import { merges, mergesFrom } from './subjects/merges.ts'
import { lockSubjects } from './subjects/subjects.ts'

type Stores = Pick<Core, 'database' | 'identity' | 'peer' | 'channels' | 'bundleOf' | 'bundleNamed' | 'clock'>

/**
 * Returns the merges that the database lacks, oldest first, and the late refusals. An id is merged only once, so of
 * several entries for one id all but the last are of transactions that failed.
 */
async function readJournal(
  journal: Journal,
  { database }: Stores,
  erased: ReadonlySet<string>,
  merged: Set<string>,
) {
  const lacking = new Map<string, MergeEntry>()
  const refusals: RefusalEntry[] = []
  await inPages(journal.merges(), async (page) => {
    const entries = page.filter((entry) => entry.kind === 'merge')
    refusals.push(...page.filter((entry) => entry.kind === 'refusal'))
    const origins = entries.map(({ from }) => from.subject_id)
    for (const { origin } of await database.transaction((tx) => mergesFrom(tx, origins))) merged.add(origin)
    for (const entry of entries) {
      const id = entry.from.subject_id
      if (!merged.has(id) && (lacking.get(id)?.recorded_at ?? 0) <= entry.recorded_at) lacking.set(id, entry)
    }
  })
  const living = [...lacking.values()].filter(
    ({ from, into }) => !erased.has(from.subject_id) && !erased.has(into.subject_id),
  )
  return { lacking: living.sort((a, b) => a.recorded_at - b.recorded_at), refusals }
}

/**
 * Makes the journal's merges that the database lacks. Erasures must be replayed first. The revocations from before
 * each merge are applied before it, where they delete nothing of the other id's. `merged` has the first pseudonyms
 * of all merged ids, whose revocations must not be applied to the person afterwards.
 */
export async function replayMerges(
  journal: Journal,
  stores: Stores,
  { erased, bundle }: { erased: ReadonlySet<string>; bundle: Bundle | undefined },
): Promise<{ merged: Set<string>; revocations: number }> {
  const { database, identity, clock } = stores
  const identities = identity.recovery
  // A merge needs the secret of the duplicate keys, and identity mapping answers only a recovery's calls.
  const ingest = { ...identity.ingest, marks: identities.marks }
  const retention = new RetentionPolicies({ ...stores, identity: { ingest } })
  // Identity mapping may be from an older backup than central's database, and lack its part of any merge.
  await database.transaction((tx) => tx.on(merges).updateTable('merges').set({ is_settled: 0 }).execute())
  const merged = new Set<string>()
  const { lacking, refusals } = await readJournal(journal, stores, erased, merged)
  const revoked = new Map<string, JournalEntry[]>()
  for (const { from, into } of lacking) revoked.set(from.subject_id, []).set(into.subject_id, [])
  for await (const entry of lacking.length > 0 ? journal.entries() : [])
    revoked.get(entry.subject_id)?.push(entry)

  let revocations = 0
  for (const { from, into, is_guest: isGuest, merged_at: mergedAt, after } of lacking) {
    const earlier = [
      ...(revoked.get(from.subject_id) ?? []),
      ...(revoked.get(into.subject_id) ?? []).filter((each) =>
        after.includes(`${each.purpose} ${each.change_id}`),
      ),
    ]
    const pair = await identities.reserve(
      [from, into].map(({ lookup, subject_id }) => ({
        handle: handleOf(lookup),
        subject_id: subject_id as SubjectId,
      })),
    )
    if (pair.includes(null)) continue
    if (earlier.length > 0)
      revocations += await replayRevocations(earlier, { database, identities, bundle }, clock())
    const [result] = await database.transaction(async (tx) => {
      const merge = { ...(await lockParties(tx, pair as Pseudonym[])), isGuest, mergedAt }
      return mergePeople(tx, [merge], { retention, journal: undefined, now: clock() })
    })
    if (result?.status !== 'rejected') merged.add(from.subject_id)
  }

  for (const entry of refusals) {
    const id = entry.subject_id as SubjectId
    await database.transaction(async (tx) => {
      const people = await lockSubjects(tx, new Map([[id, []]]))
      const row = (await mergedAmong(tx, people)).get(id)
      if (row) await inheritLateRefusals(tx, people.get(id) ?? [], row, [entry], clock())
    })
  }
  return { merged, revocations }
}
