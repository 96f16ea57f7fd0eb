import type { Bundle } from '../../../contracts/bundle.ts'
import { definitionsBehind } from '../../../contracts/models/inputs.ts'
import type { Cohort } from '../../../contracts/semantic/definitions.ts'
import { compile } from '../../../policy/compile.ts'
import type { Snapshot } from '../../../policy/snapshot.ts'
import { inputsOf } from '../../../policy/term.ts'
import { recallDistinctValues } from './distinct-values.ts'
import { EventReader } from './event-reader.ts'
import type { SubjectTimeRange } from './events.ts'
import type { Person, PopulationScope } from './people-pages.ts'
import { permissionsUnder } from './permissions.ts'
import { loadRemainders } from './remainders.ts'
import type { FeatureLayer, LoadHint, RunningFeatures } from './running.ts'
import { SamplingGaps } from './sampling-gaps.ts'
import { readFeatures } from './store.ts'
import { readThroughBacklogs } from './totals.ts'

/** Gives what a rule would see of each of some people, in their order. */
export type FeatureReader = (people: readonly Person[]) => Promise<Snapshot[]>

/** The part of a bundle's metrics and dimensions that is needed for some inputs of an expression. */
function layerFor(bundle: Bundle, inputs: readonly string[]): FeatureLayer {
  const needed = new Set(definitionsBehind(inputs, bundle))
  const dimensions = new Map([...bundle.dimensions].filter(([, each]) => needed.has(each)))
  const metrics = new Map([...bundle.metrics].filter(([, each]) => needed.has(each)))
  const aggregates = [...dimensions.values(), ...metrics.values()].flatMap(({ aggregate }) => aggregate ?? [])
  return { dimensions, metrics, aggregates }
}

/** Reads the values that `featuresAt` gives, but only those behind some inputs, such as `subject.country`. */
export async function featureReader(
  { tx, bundle, now }: PopulationScope,
  inputs: readonly string[],
): Promise<FeatureReader> {
  const layer = layerFor(bundle, inputs)
  const events = await EventReader.open(tx, layer.aggregates)
  const gaps = new SamplingGaps()
  await gaps.load(tx, layer.aggregates)
  const permissionsOf = permissionsUnder(bundle)
  const event = { type: '', emitted_at: now, fields: {} }

  return async (people) => {
    const loaded = await readFeatures(
      tx,
      layer,
      people.map(({ key }) => key),
    )
    const of = (key: number): RunningFeatures => loaded.get(key) as RunningFeatures
    const spans: SubjectTimeRange[] = []
    const definitions: [number, string][] = []
    const behind = new Map<number, LoadHint>()
    const permitted = people.map(({ key, consent: given }) => {
      const [running, { consent, allows }] = [of(key), permissionsOf(given)]
      const hint = { from: now, until: now, mayRevoke: false, mayGrant: false, allows }
      for (const [after, until] of running.needs(hint)) spans.push([key, after, until])
      for (const definition of running.remaindersNeeded(hint)) definitions.push([key, definition])
      if (running.backlog) behind.set(key, hint)
      return { running, consent, allows }
    })
    const histories = await events.inSpans(spans)
    for (const key of histories.keys()) of(key).history = histories.of(key)
    for (const [key, remainder] of await loadRemainders(tx, definitions)) of(key).remainder = remainder
    await recallDistinctValues(tx, loaded, () => [])
    if (behind.size > 0) await readThroughBacklogs(tx, loaded, behind, now)
    return permitted.map(({ running, consent, allows }) => {
      running.backfill(allows)
      running.advance(now)
      const { features, subject } = running.read(allows, gaps)
      return { now, event, features, subject, consent, issued: {} }
    })
  }
}

/** For each cohort and then each person: whether they are a member, or `undefined` if that is unknown. */
export type MembershipReader = (people: readonly Person[]) => Promise<(boolean | undefined)[][]>

export async function membershipReader(
  scope: PopulationScope,
  cohorts: readonly Cohort[],
): Promise<MembershipReader> {
  const terms = cohorts.map(({ definition }) => definition.term)
  const read = await featureReader(
    scope,
    terms.flatMap(inputsOf).map(({ name }) => name),
  )
  const tests = terms.map((term) => compile(term))
  return async (people) => {
    const snapshots = await read(people)
    return tests.map((holds) => snapshots.map((snapshot) => holds(snapshot) as boolean | undefined))
  }
}
