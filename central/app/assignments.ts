import type { Bundle } from '../../contracts/bundle.ts'
import type { PersonState } from '../../protocols/devices/state.ts'
import { readControls } from '../assignments/controls.ts'
import { type Entrant, loadEntrants } from '../assignments/entrants.ts'
import type { Transaction } from '../db/database.ts'
import type { Subject } from '../subjects/subjects.ts'

/**
 * For each experiment with a client rule, the stored part of a `Candidate`. With it a device finds the variant
 * that central would. Someone who has not consented to the experiment's purpose has no entry.
 */
export async function assignmentsOf(
  tx: Transaction,
  subject: Subject,
  bundle: Bundle,
): Promise<PersonState['assignments']> {
  const onClient = new Set(bundle.clientRules.all.map(({ arm }) => arm?.experiment))
  const open = [...bundle.experiments.values()].filter(({ id, split }) => {
    const purpose = bundle.purposes.get(split.purpose)
    return onClient.has(id) && purpose && subject.consent.holds(purpose)
  })
  if (open.length === 0) return {}
  const entrant = (await loadEntrants(tx, [subject], await readControls(tx, bundle))).get(
    subject.key,
  ) as Entrant
  return Object.fromEntries(
    open.map(({ id, run }) => {
      const first = entrant.exposures.find((exposure) => exposure.run === run)
      const kept = first
        ? { variant: first.variant, bucket: first.bucket, weights: JSON.parse(first.weights) }
        : null
      return [id, { unit: entrant.unit, kept, weights: entrant.weights.get(run) ?? null }]
    }),
  )
}
