import type { Bundle } from '../../../contracts/bundle.ts'
import { namesOf } from '../../../contracts/evolution/aliases.ts'
import { digest } from '../../../contracts/evolution/fingerprints.ts'
import { type ObservedSearch, QUERY_FIELD, queryFieldOf } from '../../../contracts/privacy/searches.ts'
import type { EventType } from '../../../contracts/telemetry/read.ts'
import type { Json } from '../../../protocols/canonical.ts'

/** How the stored events of one type are exported. Rows that were exported in another form must be sent again. */
export interface EventForm {
  name: string
  /** The stored fields that are left out. */
  hidden: string[]
  /** A hash of the renames and migrations. A new field that has none changes nothing. */
  migrations: string
  retentionDays?: number
  /** Whether the type's purpose holds for people who have not answered. If not, their events are withheld. */
  isPresumed?: boolean
}

/** The forms by the types' stored names. */
export type EventForms = Record<string, EventForm>

/** A type that no bundle in force has is exported as it is stored. */
export const formOf = (forms: EventForms, storedName: string): EventForm =>
  forms[storedName] ?? { name: storedName, hidden: [], migrations: '' }

function migrationsOf({ fields, past }: EventType): string {
  const steps = fields.values().flatMap(({ name, storedName, typeText, limits }) => {
    const own = past.fields.get(name)
    if (!own && name === storedName) return []
    const derivations = own?.derivations.map(({ from, source }) => [from, source])
    return [[name, storedName, own && [typeText, limits, derivations, own.fill, own.isNarrowed]]]
  })
  return steps.length > 0 ? digest(steps) : ''
}

/**
 * A field that is marked `pii` is hidden at once, though central keeps its old values for some days. So is a
 * search's pseudonym, which central erases every week. Of several channels, the first that has a type names it.
 */
export function eventFormsOf(
  bundles: Bundle[],
  personal: { event_type: string; field: string }[],
  observed: ObservedSearch,
): EventForms {
  const forms: EventForms = {}
  for (const type of bundles.flatMap(({ events }) => [...events.values()])) {
    const { name, storedName, barred, past, retentionDays } = type
    const hidden = [...barred, ...past.split, ...[queryFieldOf(type, observed)?.storedName ?? []].flat()]
    const isPresumed = bundles
      .find(({ purposes }) => purposes.has(type.purpose))
      ?.purposes.get(type.purpose)?.defaultGranted
    forms[storedName] ??= {
      name,
      hidden: hidden.sort(),
      migrations: migrationsOf(type),
      retentionDays,
      isPresumed,
    }
  }
  const known = new Set(Object.keys(forms))
  for (const { event_type, field } of personal.filter((each) => !known.has(each.event_type))) {
    const form = formOf(forms, event_type)
    forms[event_type] = { ...form, hidden: [...form.hidden, field].sort() }
  }
  return forms
}

/** Returns the types whose rows a warehouse that has followed under `before` must get again. */
export function changedTypes(before: EventForms, after: EventForms): string[] {
  return Object.keys({ ...before, ...after }).filter((type) => {
    const [old, next] = [formOf(before, type), formOf(after, type)]
    // An expiry is reported when its run begins, and a longer retention may have stopped that run.
    const isKeptLonger = (next.retentionDays ?? 0) > (old.retentionDays ?? Infinity)
    const outline = ({ name, hidden, migrations }: EventForm): string => `${name} ${hidden} ${migrations}`
    const isPresumedOtherwise = old.isPresumed !== undefined && old.isPresumed !== (next.isPresumed ?? true)
    return isKeptLonger || isPresumedOtherwise || outline(old) !== outline(next)
  })
}

type Fields = Record<string, Json>

/** Returns a function that gives stored fields today's names and values. It keeps those that `type` does not know. */
export function fieldsUnder({ hidden }: EventForm, type: EventType | undefined): (stored: Fields) => Fields {
  const declared = type?.fields.values() ?? []
  const known = new Set(declared.flatMap(namesOf))
  const secret = [QUERY_FIELD, ...hidden]
  const left = new Set([
    ...secret,
    ...declared.flatMap((each) => (secret.includes(each.storedName) ? each.name : [])),
  ])
  return (stored) => {
    const unknown = Object.entries(stored).filter(([name]) => !known.has(name))
    const all = [...unknown, ...Object.entries(type?.fromStored(stored) ?? {})]
    // The order must not depend on what the type knows, since the text of a row is compared with an earlier one.
    return Object.fromEntries(all.filter(([name]) => !left.has(name)).sort(([a], [b]) => (a < b ? -1 : 1)))
  }
}
