import type { Bundle } from '../../contracts/bundle.ts'
import { finalAt } from '../../contracts/experiments/experiment.ts'
import type { Purpose } from '../../contracts/purposes.ts'
import type { Snapshot } from '../../policy/snapshot.ts'
import type { Allotment, Sighting } from '../../protocols/allotment.ts'
import { assign } from '../../protocols/assignment.ts'
import { CLOCK_TOLERANCE } from '../../protocols/time.ts'
import type { Transaction } from '../db/database.ts'
import { featuresAt, type Standing } from '../features/store.ts'
import type { Subject } from '../subjects/subjects.ts'
import { NO_CONTROLS, readControls } from './controls.ts'
import { candidateFor, type Entrant, type Exposure, exposureOf, loadEntrants } from './entrants.ts'
import { banditWeights, exposures } from './tables.ts'

// What passes between central and a device that assigns by itself. The subject must be locked.

/** Null if the bundle has neither experiments nor flags, and then it costs no query. */
export async function allotmentOf(
  tx: Transaction,
  bundle: Bundle | undefined,
  subject: Subject,
  now: number,
): Promise<Allotment | null> {
  if (!bundle || bundle.experiments.size + bundle.flags.size === 0) return null
  const entrant = (await loadEntrants(tx, [subject], await readControls(tx, bundle))).get(
    subject.key,
  ) as Entrant
  const [standing] = (await featuresAt(tx, bundle, [subject], now)) as [Standing]
  const snapshot: Snapshot = {
    ...standing,
    now,
    event: { type: '', emitted_at: now, fields: {} },
    issued: {},
  }
  return {
    unit: entrant.unit,
    experiments: [...bundle.experiments.values()].map((experiment) => {
      const { run, split } = experiment
      const { isPaused, isIncluded, isExcluded, kept, weights } = candidateFor(experiment, entrant, snapshot)
      const standing = { is_paused: isPaused, is_included: isIncluded, is_excluded: isExcluded }
      return { run, split, ...standing, kept, weights }
    }),
    flags: [...bundle.flags.values()].flatMap(({ id, rollout, population }) => {
      const { isIncluded = true, isExcluded = false } = population?.(snapshot) ?? {}
      return isIncluded && !isExcluded && !entrant.paused.has(id) ? { id, rollout } : []
    }),
  }
}

/** A text that changes with every pause and every move of a bandit, so that waiting devices hear of them. */
export async function controlsMark(tx: Transaction, bundle: Bundle | undefined): Promise<string> {
  if (!bundle || bundle.experiments.size + bundle.flags.size === 0) return ''
  const { paused, weights } = await readControls(tx, bundle)
  return JSON.stringify([[...paused.keys()].sort(), [...weights]])
}

/**
 * Logs the exposures that central's own assignment bears out, and drops the others, so a device cannot pick
 * its variant. A pause or a population is not asked after: an offline device showed what it last knew of.
 */
export async function recordSightings(
  tx: Transaction,
  bundle: Bundle,
  subject: Subject,
  sightings: readonly Sighting[],
  now: number,
): Promise<void> {
  const { unit } = (await loadEntrants(tx, [subject], NO_CONTROLS)).get(subject.key) as Entrant
  const rows = new Map<string, Exposure>()
  for (const { run, variant, weights, exposed_at } of sightings) {
    const experiment = [...bundle.experiments.values()].find((each) => each.run === run)
    const time = Date.parse(exposed_at)
    // Once the results are final, an exposure would serve nothing, and might never be deleted.
    if (!experiment || now >= finalAt(experiment) || rows.has(run) || time > now + CLOCK_TOLERANCE) continue
    const { split } = experiment
    const given = split.bounds
      ? await tx.find(banditWeights, ['run', 'weights'], [[run, JSON.stringify(weights)]])
      : []
    const person = {
      unit,
      hasConsent: subject.consent.holds(bundle.purposes.get(split.purpose) as Purpose, time),
      ...{ isPaused: false, isIncluded: true, isExcluded: false },
      weights: given.length > 0 ? weights : undefined,
    }
    const placement = assign(split, person, time)
    if (!('left_out' in placement) && placement.variant === variant)
      rows.set(run, exposureOf(experiment, subject.key, placement, time))
  }
  await tx.insert(exposures, [...rows.values()], 'keep')
}
