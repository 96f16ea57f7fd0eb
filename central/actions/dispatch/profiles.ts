import type { Bundle } from '../../../contracts/bundle.ts'
import { TEMPLATE_PARAM } from '../../../contracts/documents/value-schemas.ts'
import type { IdentityClient } from '../../people/identity/callers.ts'
import type { ProfileValue } from '../../people/identity/profiles.ts'
import type { Subject } from '../../people/subjects/subjects.ts'
import type { OutboxRow } from '../outbox.ts'

export type PrintableProfile = Record<string, ProfileValue>

/** Returns the names of the profile values that an action's template reads. */
export function profileNamesOf({ params }: Pick<OutboxRow, 'params'>, bundle: Bundle | undefined): string[] {
  if (!bundle?.profile.size) return []
  return [...(bundle.templates.get(JSON.parse(params)[TEMPLATE_PARAM])?.profileFields ?? [])]
}

/**
 * Fetches profile values for messages. A value is left out unless the bundle in force declares it, and consent holds
 * both to the purpose that it has there and to the one under which it was stored.
 */
export async function printableProfiles(
  identities: IdentityClient<'dispatch'>,
  wanted: { subject: Subject; names: string[] }[],
  inForce: readonly Bundle[],
  reason: string,
): Promise<PrintableProfile[]> {
  const asked = wanted.filter(({ names }) => names.length > 0)
  const profiles = await identities.profilesOf(
    asked.map(({ subject, names }) => ({ subject: subject.id, names })),
    reason,
  )
  return wanted.map((each) => {
    const holds = (name: string): boolean => {
      const declared = inForce.flatMap(({ purposes }) => purposes.get(name) ?? [])
      return declared.length > 0 && declared.every((purpose) => each.subject.consent.holds(purpose))
    }
    const printable: PrintableProfile = {}
    for (const [name, { value, purpose }] of Object.entries(profiles[asked.indexOf(each)] ?? {})) {
      const today = inForce.flatMap(({ profile }) => profile.get(name)?.purpose ?? [])
      if (today.length > 0 && [purpose, ...today].every(holds)) printable[name] = value
    }
    return printable
  })
}
