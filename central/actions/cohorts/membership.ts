import type { Bundle } from '../../../contracts/bundle.ts'
import type { Cohort } from '../../../contracts/semantic/definitions.ts'
import { suggestion } from '../../../policy/catalog.ts'
import { compile } from '../../../policy/compile.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { type FeatureSnapshot, featuresAt } from '../../events/features/store.ts'
import type { Subject } from '../../people/subjects/subjects.ts'
import type { Transaction } from '../../storage/db/database.ts'

export function cohortNamed({ cohorts }: Bundle, name: string): Cohort {
  const cohort = cohorts.get(name)
  if (cohort) return cohort
  const hint = suggestion(name, [...cohorts.keys()])
  throw new PulseError('not_found', `the bundle in force has no cohort ${name}${hint}`)
}

/** Returns those of the subjects who meet a cohort's definition, and consent to the purpose if one is given. */
export async function membersAmong(
  tx: Transaction,
  subjects: Subject[],
  {
    bundle,
    cohort,
    purpose,
    now,
  }: { bundle: Bundle; cohort: string; purpose?: string | undefined; now: number },
): Promise<FeatureSnapshot[]> {
  const holds = compile(cohortNamed(bundle, cohort).definition.term)
  const event = { type: '', emitted_at: now, fields: {} }
  return (await featuresAt(tx, bundle, subjects, now)).filter(
    ({ features, subject, consent }) =>
      (purpose === undefined || consent[purpose]) &&
      holds({ now, event, features, subject, consent, issued: {} }),
  )
}
