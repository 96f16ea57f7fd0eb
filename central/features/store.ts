import type { Bundle } from '../../contracts/bundle.ts'
import type { Features } from '../../contracts/features.ts'
import type { Transaction } from '../db/database.ts'
import { createTables, type Schema } from '../db/schema.ts'
import { table } from '../db/table.ts'
import type { Subject } from '../subjects/subjects.ts'
import { events, eventsIn, type Span } from './events.ts'
import { Gaps, sampledDays } from './gaps.ts'
import { type Permissions, permissionsUnder } from './permissions.ts'
import { type NoisyFeature, Reports } from './reports.ts'
import { type Layer, type Outlook, RunningFeatures } from './running.ts'

const features = table('features', { subject: 'integer', state: 'text' }, ['subject'])

export const featuresSchema: Schema = {
  name: 'features',
  migrations: [createTables(events, features, sampledDays)],
}

/** Takes and gives maps by the keys of subjects, which must be locked. */
export async function loadFeatures(
  tx: Transaction,
  layer: Layer,
  outlooks: ReadonlyMap<number, Outlook>,
): Promise<Map<number, RunningFeatures>> {
  const rows = await tx.find(
    features,
    ['subject'],
    Array.from(outlooks.keys(), (subject) => [subject]),
  )
  const stored = new Map(rows.map(({ subject, state }) => [subject, state]))

  const loaded = new Map<number, RunningFeatures>()
  const spans: Span[] = []
  for (const [subject, outlook] of outlooks) {
    const running = new RunningFeatures(layer, stored.get(subject))
    loaded.set(subject, running)
    for (const span of running.needs(outlook)) spans.push([subject, ...span])
  }
  for (const [subject, history] of await eventsIn(tx, spans)) {
    ;(loaded.get(subject) as RunningFeatures).history = history
  }
  return loaded
}

export function saveFeatures(tx: Transaction, changed: ReadonlyMap<number, RunningFeatures>): Promise<void> {
  const rows = Array.from(changed, ([subject, running]) => ({ subject, state: running.serialise() }))
  return tx.insert(features, rows, 'replace')
}

/** The states of definitions that the layer no longer has would otherwise stay until a subject's next event. */
export async function dropUnusedStates(tx: Transaction, layer: Layer, subjects: number[]): Promise<void> {
  const rows = await tx.find(
    features,
    ['subject'],
    subjects.map((subject) => [subject]),
  )
  await saveFeatures(
    tx,
    new Map(rows.map(({ subject, state }) => [subject, new RunningFeatures(layer, state)])),
  )
}

/** Changes the reports of a locked subject, and marks it as one of whom a device has sent something. */
export async function amendFeatures<T>(
  tx: Transaction,
  layer: Layer,
  subject: number,
  change: (reports: Reports) => T,
): Promise<T> {
  const [row] = await tx.find(features, ['subject'], [[subject]])
  const running = new RunningFeatures(layer, row?.state)
  running.reports ??= new Reports()
  const result = change(running.reports)
  await saveFeatures(tx, new Map([[subject, running]]))
  return result
}

export type Standing = Features & Permissions & { of: Subject; reports: NoisyFeature[] }

/** What is known of locked subjects with every window ending at `now`. Only a backfill is stored. */
export async function featuresAt(
  tx: Transaction,
  bundle: Bundle,
  subjects: Subject[],
  now: number,
): Promise<Standing[]> {
  const permissionsOf = permissionsUnder(bundle)
  const people = subjects.map((subject) => ({ of: subject, ...permissionsOf(subject.consent) }))
  const outlooks = new Map(
    people.map(({ of, allows }) => [
      of.key,
      { from: now, until: now, mayRevoke: false, mayGrant: false, allows },
    ]),
  )
  const loaded = await loadFeatures(tx, bundle, outlooks)
  const gaps = new Gaps()
  await gaps.load(tx, bundle.aggregates)

  const built = new Map<number, RunningFeatures>()
  for (const { of, allows } of people) {
    const running = loaded.get(of.key) as RunningFeatures
    if (running.backfill(allows) && running.hasEvents) built.set(of.key, running)
  }
  // Saved before the windows move, so that looking never changes what a late event will see.
  await saveFeatures(tx, built)
  return people.map((person) => {
    const running = loaded.get(person.of.key) as RunningFeatures
    running.advance(now)
    const reports = running.reports?.describe(bundle.metrics) ?? []
    return { ...person, ...running.read(person.allows, gaps), reports }
  })
}
