import type { Bundle } from '../../../contracts/bundle.ts'
import { accumulatorOf, DistinctCounter } from '../../../contracts/semantic/accumulators.ts'
import type { Json } from '../../../protocols/canonical.ts'
import { lockByKeys, lockPage, readByKeys, type Subject } from '../../people/subjects/subjects.ts'
import { type Database, PAGE_ROWS, type Transaction } from '../../storage/db/database.ts'
import type { Row } from '../../storage/db/table.ts'
import { question } from '../../storage/questions/question.ts'
import { LONG_HISTORY } from '../features/backlog.ts'
import { distinctValues } from '../features/distinct-values.ts'
import { newestTime } from '../features/long-history.ts'
import { permissionsUnder } from '../features/permissions.ts'
import type { RunningFeatures } from '../features/running.ts'
import { readFeatures, saveFeatures } from '../features/store.ts'
import { buildTotals, type TotalsRequest } from '../features/totals.ts'

// Totals are built from a snapshot, on a question's thread and with no lock. They are stored only if nothing that
// they rest on has changed meanwhile.

/** One answer covers subjects with about this many events together, or one subject with more. */
const EVENTS_AT_ONCE = 20_000
const VALUES_AT_ONCE = 5000

export interface BuiltTotals {
  subject: number
  basis: string
  /** The time at which the windows end. */
  last: number
  /** Each state that was built, by its definition's fingerprint. */
  states: Map<string, Json>
  /** The digests that each `distinct()` has seen, by its fingerprint. */
  values: Map<string, DistinctCounter['seen']>
}

/**
 * Changes with whatever would make totals that were built before wrong. An event that waits does not, and neither does
 * a grant that comes with it, or a sender who repeats one could keep the totals from ever being stored.
 */
function basisOf({ consent }: Subject, running: RunningFeatures): string {
  const { backlog } = running
  return backlog ? `${backlog.id} ${backlog.from}` : `${consent.serialise()} ${running.serialise()}`
}

async function build(
  tx: Transaction,
  bundle: Bundle,
  subjects: Subject[],
  loaded: Map<number, RunningFeatures>,
): Promise<BuiltTotals[]> {
  const permit = permissionsUnder(bundle)
  const requests: (TotalsRequest & { basis: string })[] = []
  let count = 0
  for (const subject of subjects) {
    const running = loaded.get(subject.key) as RunningFeatures
    count += running.arrivals
    if (count > EVENTS_AT_ONCE && requests.length > 0) break
    const [basis, backlog] = [basisOf(subject, running), running.takeBacklog()]
    const before = backlog?.from ?? running.arrivals
    if (backlog && !running.hasWindowEnd)
      running.skipTo((await newestTime(tx, subject.key, before)) ?? running.last)
    const unfinished = backlog?.stage === 'writing' ? running.distinctStates().map(([each]) => each) : []
    const aggregates = [...running.lacking(permit(subject.consent).allows), ...unfinished]
    requests.push({ subject: subject.key, running, aggregates, before, backlog, basis })
  }
  const built = await buildTotals(tx, requests)
  return requests.map(({ subject, basis, running }) => {
    const totals: BuiltTotals = { subject, basis, last: running.last, states: new Map(), values: new Map() }
    for (const [{ fingerprint }, state] of built.get(subject) ?? []) {
      totals.states.set(fingerprint, state.save())
      if (state instanceof DistinctCounter) totals.values.set(fingerprint, state.seen)
    }
    return totals
  })
}

/** Builds the totals that some subjects with a backlog lack. It may leave out the later ones. */
export const BUILD_BACKLOGS = question(
  'build backlogs',
  async ({ tx }, { bundle, keys }: { bundle: Bundle; keys: number[] }) => {
    const [subjects, loaded] = [await readByKeys(tx, keys), await readFeatures(tx, bundle, keys)]
    const behind = [...subjects.values()].filter(({ key }) => loaded.get(key)?.backlog?.revoked.length === 0)
    return build(tx, bundle, behind, loaded)
  },
  { needsPrimary: true, isUrgent: true },
)

/**
 * Builds the totals that the next real subjects lack. Those with a long history are only named, since any event of
 * theirs would make the work worthless unless they have a backlog.
 */
export const BUILD_PAGE = question(
  'build page',
  async ({ tx }, { bundle, after }: { bundle: Bundle; after: number }) => {
    const { subjects, next } = await lockPage(tx, after, PAGE_ROWS)
    const loaded = await readFeatures(
      tx,
      bundle,
      subjects.map(({ key }) => key),
    )
    const permit = permissionsUnder(bundle)
    const [short, long]: [Subject[], number[]] = [[], []]
    for (const subject of subjects.sort((a, b) => a.key - b.key)) {
      const running = loaded.get(subject.key) as RunningFeatures
      if (running.backlog || !running.hasEvents) continue
      if (running.lacking(permit(subject.consent).allows).length === 0) continue
      if (running.arrivals > LONG_HISTORY) long.push(subject.key)
      else short.push(subject)
    }
    const built = await build(tx, bundle, short, loaded)
    return { built, long, next: built.length < short.length ? built.at(-1)?.subject : next }
  },
  { needsPrimary: true, isUrgent: true },
)

function* valueRows({ subject, values }: BuiltTotals): Generator<Row<typeof distinctValues>> {
  for (const [fingerprint, seen] of values)
    for (const [digest, last_at] of seen) yield { subject, fingerprint, digest, last_at }
}

const countValues = ({ values }: BuiltTotals): number =>
  [...values.values()].reduce((sum, { size }) => sum + size, 0)

/** Locks the subjects, and returns the features of those whose totals are still right. */
async function stillRight(
  tx: Transaction,
  bundle: Bundle,
  built: BuiltTotals[],
): Promise<Map<number, RunningFeatures>> {
  const subjects = await lockByKeys(
    tx,
    built.map(({ subject }) => subject),
  )
  const loaded = await readFeatures(tx, bundle, [...subjects.keys()])
  for (const { subject, basis } of built) {
    const running = loaded.get(subject)
    if (running && basisOf(subjects.get(subject) as Subject, running) !== basis) loaded.delete(subject)
  }
  return loaded
}

/**
 * Writes a large subject's distinct values in parts. Two replicas may do that at once, since they write the same rows,
 * and one that stops halfway leaves the stage at which the next builds them again.
 */
async function writeValues(
  database: Database,
  bundle: Bundle,
  built: BuiltTotals,
  signal: AbortSignal,
): Promise<void> {
  const part: Row<typeof distinctValues>[] = []
  const write = (isLast: boolean): Promise<boolean> =>
    database.transaction(async (tx) => {
      signal.throwIfAborted()
      const loaded = await stillRight(tx, bundle, [built])
      const running = loaded.get(built.subject)
      if (running?.backlog?.stage !== 'writing') return false
      await tx.insert(distinctValues, part.splice(0), 'replace')
      if (isLast) {
        running.backlog.stage = 'built'
        await saveFeatures(tx, loaded)
      }
      return true
    })
  for (const row of valueRows(built)) if (part.push(row) === VALUES_AT_ONCE && !(await write(false))) return
  await write(true)
}

export async function storeTotals(
  database: Database,
  bundle: Bundle,
  built: BuiltTotals[],
  signal: AbortSignal,
): Promise<void> {
  if (built.length === 0) return
  const unfinished = await database.transaction(async (tx) => {
    const loaded = await stillRight(tx, bundle, built)
    const [whole, inParts]: [BuiltTotals[], BuiltTotals[]] = [[], []]
    for (const totals of built) {
      const running = loaded.get(totals.subject)
      if (!running) continue
      const backlog = running.takeBacklog()
      running.skipTo(totals.last)
      for (const aggregate of bundle.aggregates) {
        const state = totals.states.get(aggregate.fingerprint)
        if (state !== undefined) running.adopt(aggregate, accumulatorOf(aggregate, state))
      }
      const isWhole = !backlog || countValues(totals) <= VALUES_AT_ONCE
      running.backlog = backlog && { ...backlog, stage: isWhole ? 'built' : 'writing' }
      ;(isWhole ? whole : inParts).push(totals)
    }
    await saveFeatures(tx, loaded)
    await tx.insert(
      distinctValues,
      whole.flatMap((totals) => [...valueRows(totals)]),
      'replace',
    )
    return inParts
  })
  for (const totals of unfinished) await writeValues(database, bundle, totals, signal)
}
