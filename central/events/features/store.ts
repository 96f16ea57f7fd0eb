import type { Bundle } from '../../../contracts/bundle.ts'
import type { Features } from '../../../contracts/semantic/features.ts'
import type { Subject } from '../../people/subjects/subjects.ts'
import type { Transaction } from '../../storage/db/database.ts'
import { type Row, table } from '../../storage/db/table.ts'
import { isSnapshot } from '../../storage/questions/question.ts'
import { backlogs, LONG_HISTORY } from './backlog.ts'
import { DeviceReports, type NoisyFeature } from './device-reports.ts'
import { recallDistinctValues, saveDistinctValues } from './distinct-values.ts'
import { eventsIn, type SubjectTimeRange } from './events.ts'
import { longAmong } from './long-history.ts'
import { type Permissions, permissionsUnder } from './permissions.ts'
import { loadRemainders, remainders } from './remainders.ts'
import { type FeatureLayer, type LoadHint, NO_LAYER, RunningFeatures } from './running.ts'
import { SamplingGaps } from './sampling-gaps.ts'
import { readThroughBacklogs } from './totals.ts'

export const features = table('features', { subject: 'integer', state: 'text' }, ['subject'])

/**
 * Reads the stored features of locked subjects, by their keys. Call `prepareFeatures` before advancing or
 * building them.
 */
export async function readFeatures(
  tx: Transaction,
  layer: FeatureLayer,
  subjects: number[],
): Promise<Map<number, RunningFeatures>> {
  const rows = await tx.find(
    features,
    ['subject'],
    subjects.map((subject) => [subject]),
  )
  const loaded = new Map<number, RunningFeatures>()
  const stored = new Map<number, string>()
  for (const { subject, state } of rows) stored.set(subject, state)
  for (const subject of subjects) loaded.set(subject, new RunningFeatures(layer, stored.get(subject)))
  return loaded
}

type Hints = ReadonlyMap<number, LoadHint>

export function spansNeeded(loaded: ReadonlyMap<number, RunningFeatures>, hints: Hints): SubjectTimeRange[] {
  const spans: SubjectTimeRange[] = []
  for (const [subject, hint] of hints)
    for (const span of (loaded.get(subject) as RunningFeatures).needs(hint)) spans.push([subject, ...span])
  return spans
}

/**
 * Loads into each subject's features the events, remainders and distinct values that its hint calls for, however
 * many they are. `before` is as for `eventsIn`.
 */
export async function loadNeeded(
  tx: Transaction,
  loaded: ReadonlyMap<number, RunningFeatures>,
  hints: Hints,
  spans: SubjectTimeRange[],
  before?: (subject: number) => number,
): Promise<void> {
  const of = (subject: number): RunningFeatures => loaded.get(subject) as RunningFeatures
  const definitions: [number, string][] = []
  for (const [subject, hint] of hints)
    for (const definition of of(subject).remaindersNeeded(hint)) definitions.push([subject, definition])
  for (const [subject, history] of await eventsIn(tx, spans, before)) of(subject).history = history
  for (const [subject, remainder] of await loadRemainders(tx, definitions)) of(subject).remainder = remainder
  await recallDistinctValues(tx, loaded, (subject) => hints.get(subject)?.events ?? [])
}

/**
 * Loads what the hints call for. A subject who would need a long history gets a backlog instead. So do those
 * whose missing totals would take more than `budget` events together.
 */
export async function prepareFeatures(
  tx: Transaction,
  loaded: ReadonlyMap<number, RunningFeatures>,
  hints: Hints,
  budget = Infinity,
): Promise<void> {
  const of = (subject: number): RunningFeatures => loaded.get(subject) as RunningFeatures
  const spans = spansNeeded(loaded, hints)
  const doubtful = spans.filter(([subject]) => of(subject).arrivals > LONG_HISTORY)
  for (const subject of await longAmong(tx, doubtful)) of(subject).fallBehind()

  const building = spans
    .filter(([, , until]) => until === Number.MAX_SAFE_INTEGER)
    .map(([subject]) => subject)
  let left = budget
  for (const subject of new Set(building)) {
    if (of(subject).backlog || hints.get(subject)?.mayRevoke) continue
    left -= Math.min(of(subject).arrivals, LONG_HISTORY)
    if (left < 0) of(subject).fallBehind()
  }
  await loadNeeded(
    tx,
    loaded,
    hints,
    spans.filter(([subject]) => !of(subject).backlog),
  )
}

/** Reads and prepares features. Both maps are by the keys of subjects, which must be locked. */
export async function loadFeatures(
  tx: Transaction,
  layer: FeatureLayer,
  hints: Hints,
  budget?: number,
): Promise<Map<number, RunningFeatures>> {
  const loaded = await readFeatures(tx, layer, [...hints.keys()])
  await prepareFeatures(tx, loaded, hints, budget)
  return loaded
}

/** Whether some of these subjects' revoked events are still to be deleted, or without `keys` anyone's. */
export async function hasPendingRevocation(tx: Transaction, keys?: number[]): Promise<boolean> {
  const behind =
    keys ?? (await tx.on(backlogs).selectFrom('backlogs').selectAll().execute()).map(({ subject }) => subject)
  return [...(await readFeatures(tx, NO_LAYER, behind)).values()].some(
    ({ backlog }) => backlog?.revoked.length,
  )
}

/** Deletes the rows of the remainders that have been dropped from each subject's index. */
export function deleteDroppedRemainders(
  tx: Transaction,
  changed: ReadonlyMap<number, RunningFeatures>,
): Promise<void> {
  const keys: [number, string][] = []
  for (const [subject, running] of changed)
    for (const definition of running.remainders?.dropped.splice(0) ?? []) keys.push([subject, definition])
  return tx.remove(remainders, ['subject', 'definition'], keys)
}

export async function saveFeatures(
  tx: Transaction,
  changed: ReadonlyMap<number, RunningFeatures>,
): Promise<void> {
  const rows: Row<typeof features>[] = []
  const behind: Row<typeof backlogs>[] = []
  changed.forEach((running, subject) => {
    rows.push({ subject, state: running.serialise() })
    if (running.backlog) behind.push({ subject })
  })
  await tx.insert(features, rows, 'replace')
  await tx.insert(backlogs, behind, 'keep')
  await saveDistinctValues(tx, changed)
}

/**
 * Changes a locked subject's device reports, and marks the subject as one for whom a device has sent
 * something.
 */
export async function amendFeatures<T>(
  tx: Transaction,
  layer: FeatureLayer,
  subject: number,
  change: (reports: DeviceReports) => T,
): Promise<T> {
  const loaded = await readFeatures(tx, layer, [subject])
  const running = loaded.get(subject) as RunningFeatures
  running.reports ??= new DeviceReports()
  const result = change(running.reports)
  await saveFeatures(tx, loaded)
  return result
}

export type FeatureSnapshot = Features & Permissions & { of: Subject; reports: NoisyFeature[] }

/** Gives the features, by their keys, of those subjects with a long backlog that have been read elsewhere. */
export type ReadAhead = (bundle: Bundle, subjects: Subject[], now: number) => ReadonlyMap<number, Features>

/** The transactions of `transactionWithFeatures`. */
export const readAheadOf = new WeakMap<Transaction, ReadAhead>()

/**
 * Returns the features of subjects with every window ending at `now`. Outside a snapshot the subjects must be
 * locked, and the states that had to be built are stored.
 */
export async function featuresAt(
  tx: Transaction,
  bundle: Bundle,
  subjects: Subject[],
  now: number,
): Promise<FeatureSnapshot[]> {
  const permissionsOf = permissionsUnder(bundle)
  const people = subjects.map((subject) => ({ of: subject, ...permissionsOf(subject.consent) }))
  const hints = new Map(
    people.map(({ of, allows }) => [
      of.key,
      { from: now, until: now, mayRevoke: false, mayGrant: false, allows },
    ]),
  )
  const loaded = await loadFeatures(tx, bundle, hints)
  const long = subjects.filter(({ key }) => {
    const { backlog, arrivals } = loaded.get(key) as RunningFeatures
    return backlog && arrivals > LONG_HISTORY
  })
  const known = long.length > 0 ? readAheadOf.get(tx)?.(bundle, long, now) : undefined
  const gaps = new SamplingGaps()
  await gaps.load(tx, bundle.aggregates)

  const built = new Map<number, RunningFeatures>()
  for (const { of, allows } of people) {
    const running = loaded.get(of.key) as RunningFeatures
    if (running.backfill(allows) && running.hasEvents) built.set(of.key, running)
  }
  // This is saved before the windows move, so that reading never changes what a late event will see.
  if (!isSnapshot(tx)) await saveFeatures(tx, built)
  await readThroughBacklogs(tx, new Map([...loaded].filter(([key]) => !known?.has(key))), hints, now)
  return people.map((person) => {
    const running = loaded.get(person.of.key) as RunningFeatures
    running.advance(now)
    const reports = running.reports?.describe(bundle.metrics) ?? []
    return { ...person, ...(known?.get(person.of.key) ?? running.read(person.allows, gaps)), reports }
  })
}
