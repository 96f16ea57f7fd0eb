import type { DistinctCounter } from '../../../contracts/semantic/accumulators.ts'
import type { ObservedEvent } from '../../../contracts/semantic/definitions.ts'
import type { Transaction } from '../../storage/db/database.ts'
import { type Row, table } from '../../storage/db/table.ts'
import type { RunningFeatures } from './running.ts'

/**
 * The digests of the values that each running `distinct()` has seen, by its fingerprint. `last_at` is 0 if it
 * has no window.
 */
export const distinctValues = table(
  'distinct_values',
  { subject: 'integer', fingerprint: 'text', digest: 'text', last_at: 'integer' },
  ['subject', 'fingerprint', 'digest'],
)

/**
 * Loads into each stored `distinct()` the values that it has already seen, among those that are about to
 * enter or leave it.
 */
export async function recallDistinctValues(
  tx: Transaction,
  loaded: ReadonlyMap<number, RunningFeatures>,
  incoming: (subject: number) => readonly ObservedEvent[],
): Promise<void> {
  const keys: [number, string, string][] = []
  const states = new Map<string, DistinctCounter[]>()
  for (const [subject, running] of loaded) {
    if (running.storedDistinct.size === 0) continue
    for (const [aggregate, state] of running.distinctStates()) {
      const { fingerprint, meaning, windowMs, observe } = aggregate
      const digests = new Set(incoming(subject).map(observe))
      if (windowMs !== undefined) {
        for (const event of running.history) digests.add(observe(event))
        for (const { fields } of running.remainder?.get(meaning) ?? []) digests.add(JSON.parse(fields).v)
      }
      for (const digest of digests) if (digest) keys.push([subject, fingerprint, digest as string])
      const name = `${subject} ${fingerprint}`
      states.set(name, [...(states.get(name) ?? []), state])
    }
  }
  for (const row of await tx.find(distinctValues, ['subject', 'fingerprint', 'digest'], keys))
    for (const { seen } of states.get(`${row.subject} ${row.fingerprint}`) ?? [])
      seen.set(row.digest, row.last_at)
}

export async function saveDistinctValues(
  tx: Transaction,
  changed: ReadonlyMap<number, RunningFeatures>,
): Promise<void> {
  const [cleared, gone]: [[number, string][], [number, string, string][]] = [[], []]
  const rows: Row<typeof distinctValues>[] = []
  for (const [subject, running] of changed) {
    const distinct = running.distinctStates()
    if (distinct.length + running.storedDistinct.size === 0) continue
    const states = new Map(distinct.map(([{ fingerprint }, state]) => [fingerprint, state]))
    // If a state was dropped or rebuilt, the stored rows of the state that was loaded no longer apply.
    for (const [fingerprint, loaded] of running.storedDistinct)
      if (!loaded || states.get(fingerprint) !== loaded) cleared.push([subject, fingerprint])
    for (const [fingerprint, { seen, changed: digests }] of states) {
      for (const digest of digests) {
        const last_at = seen.get(digest)
        if (last_at === undefined) gone.push([subject, fingerprint, digest])
        else rows.push({ subject, fingerprint, digest, last_at })
      }
    }
  }
  await tx.remove(distinctValues, ['subject', 'fingerprint'], cleared)
  await tx.remove(distinctValues, ['subject', 'fingerprint', 'digest'], gone)
  await tx.insert(distinctValues, rows, 'replace')
}
