import type { Bundle } from '../../../contracts/bundle.ts'
import type { Features } from '../../../contracts/semantic/features.ts'
import type { Subject } from '../../people/subjects/subjects.ts'
import type { Transaction } from '../../storage/db/database.ts'
import { table } from '../../storage/db/table.ts'
import { isSnapshot } from '../../storage/questions/question.ts'
import { DeviceReports, type NoisyFeature } from './device-reports.ts'
import { recallDistinctValues, saveDistinctValues } from './distinct-values.ts'
import { eventsIn, type SubjectTimeRange } from './events.ts'
import { type Permissions, permissionsUnder } from './permissions.ts'
import { loadRemainders, remainders } from './remainders.ts'
import { type FeatureLayer, type LoadHint, RunningFeatures } from './running.ts'
import { SamplingGaps } from './sampling-gaps.ts'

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
  const stored = new Map(rows.map(({ subject, state }) => [subject, state]))
  return new Map(subjects.map((subject) => [subject, new RunningFeatures(layer, stored.get(subject))]))
}

/** Loads into each subject's features the events, remainders and distinct values that its hint calls for. */
export async function prepareFeatures(
  tx: Transaction,
  loaded: ReadonlyMap<number, RunningFeatures>,
  hints: ReadonlyMap<number, LoadHint>,
): Promise<void> {
  const of = (subject: number): RunningFeatures => loaded.get(subject) as RunningFeatures
  const spans: SubjectTimeRange[] = []
  const definitions: [number, string][] = []
  for (const [subject, hint] of hints) {
    for (const span of of(subject).needs(hint)) spans.push([subject, ...span])
    for (const definition of of(subject).remaindersNeeded(hint)) definitions.push([subject, definition])
  }
  for (const [subject, history] of await eventsIn(tx, spans)) of(subject).history = history
  for (const [subject, remainder] of await loadRemainders(tx, definitions)) of(subject).remainder = remainder
  await recallDistinctValues(tx, loaded, (subject) => hints.get(subject)?.events ?? [])
}

/** Reads and prepares features. Both maps are by the keys of subjects, which must be locked. */
export async function loadFeatures(
  tx: Transaction,
  layer: FeatureLayer,
  hints: ReadonlyMap<number, LoadHint>,
): Promise<Map<number, RunningFeatures>> {
  const loaded = await readFeatures(tx, layer, [...hints.keys()])
  await prepareFeatures(tx, loaded, hints)
  return loaded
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
  const rows = Array.from(changed, ([subject, running]) => ({ subject, state: running.serialise() }))
  await tx.insert(features, rows, 'replace')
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
  const gaps = new SamplingGaps()
  await gaps.load(tx, bundle.aggregates)

  const built = new Map<number, RunningFeatures>()
  for (const { of, allows } of people) {
    const running = loaded.get(of.key) as RunningFeatures
    if (running.backfill(allows) && running.hasEvents) built.set(of.key, running)
  }
  // This is saved before the windows move, so that reading never changes what a late event will see.
  if (!isSnapshot(tx)) await saveFeatures(tx, built)
  return people.map((person) => {
    const running = loaded.get(person.of.key) as RunningFeatures
    running.advance(now)
    const reports = running.reports?.describe(bundle.metrics) ?? []
    return { ...person, ...running.read(person.allows, gaps), reports }
  })
}
