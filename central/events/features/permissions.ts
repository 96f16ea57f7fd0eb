import type { Bundle } from '../../../contracts/bundle.ts'
import type { NeedsConsent } from '../../../contracts/semantic/definitions.ts'
import type { Consent } from '../../people/subjects/consent.ts'
import type { ConsentPredicate } from './running.ts'

/** A subject's consent in the forms that rules and metrics read. */
export interface Permissions {
  consent: Record<string, boolean>
  allows: ConsentPredicate
}

/**
 * Returns a function that converts a subject's consent. Most subjects have given the same answers, so they
 * share one result.
 */
export function permissionsUnder(bundle: Bundle | undefined): (given: Pick<Consent, 'holds'>) => Permissions {
  const purposes = [...(bundle?.purposes.values() ?? [])]
  const personal: NeedsConsent[] = bundle ? [...bundle.aggregates, ...bundle.metrics.values()] : []
  const shared = new Map<string, Permissions>()

  const permissionsOf = (answers: boolean[]): Permissions => {
    const consent = Object.fromEntries(purposes.map(({ name }, index) => [name, answers[index] as boolean]))
    const allowed = new Set(personal.filter((each) => each.purposes.every((name) => consent[name])))
    return { consent, allows: (derived) => allowed.has(derived) }
  }
  return (given) => {
    let pattern = ''
    for (const purpose of purposes) pattern += given.holds(purpose) ? 'y' : 'n'
    if (!shared.has(pattern)) shared.set(pattern, permissionsOf([...pattern].map((answer) => answer === 'y')))
    return shared.get(pattern) as Permissions
  }
}
