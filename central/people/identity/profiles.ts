import * as z from 'zod'
import { toUtf8 } from '../../../protocols/bytes.ts'
import type { Row } from '../../storage/db/table.ts'
import type { JournalFact } from './facts.ts'
import { SubjectId } from './identifiers.ts'
import { type OperationContext, rowsOf, tuplesOf } from './store.ts'
import { profiles } from './tables.ts'

// People's profile values. Central checks consent before it stores or reads one.

export const ProfileValue = z.union([z.string(), z.number(), z.boolean()])
export type ProfileValue = z.infer<typeof ProfileValue>

export const ValueName = z.string().max(64)

/** A null `value` removes the value. */
export const ProfileChange = z.strictObject({
  subject: SubjectId,
  name: ValueName,
  purpose: z.string().max(128),
  value: ProfileValue.nullable(),
  changed_at: z.int().optional(),
})
export type ProfileChange = z.infer<typeof ProfileChange>
export type ProfileOutcome = 'applied' | 'outdated' | 'unknown'

/** Asks to remove the values that were stored under one of `purposes`, and those that have one of `names`. */
export const ProfileClearance = z.strictObject({
  subject: SubjectId,
  purposes: z.array(z.string().max(128)),
  names: z.array(ValueName),
})

export const ProfileRequest = z.strictObject({ subject: SubjectId, names: z.array(ValueName) })

/** A person's values by name, each with the purpose under which it was stored. */
export type Profile = Record<string, { value: ProfileValue; purpose: string }>

type ProfileRow = Row<typeof profiles>

const locationOf = ({ lookup, name }: Pick<ProfileRow, 'lookup' | 'name'>): string =>
  `${lookup}/profile/${name}`

/** Each write is recorded later than the one before, so that a replay of the journal can tell them apart. */
const timeAfter = (earlier: ProfileRow | undefined, now: number): number =>
  Math.max(now, (earlier?.recorded_at ?? 0) + 1)

/** Empties a row. Its time moves on by a millisecond, so that the item which set the value cannot set it again. */
function emptied(row: ProfileRow, recorded_at: number): ProfileRow {
  const changed_at = row.changed_at === null ? null : row.changed_at + (row.sealed ? 1 : 0)
  return { ...row, sealed: null, changed_at, recorded_at }
}

const removalOf = ({ lookup, name, recorded_at: at }: ProfileRow): JournalFact => ({
  fact: 'profile_removal',
  lookup,
  name,
  at,
})

async function rowsOfPeople({ tx }: OperationContext, subjects: SubjectId[], lock: boolean) {
  const lookups = (await rowsOf(tx, subjects, lock)).map((row) => row?.lookup)
  const byLookup = new Map<string | undefined, Map<string, ProfileRow>>(
    lookups.map((lookup) => [lookup, new Map()]),
  )
  for (const row of await tx.find(profiles, ['lookup'], tuplesOf(lookups.flatMap((each) => each ?? []))))
    byLookup.get(row.lookup)?.set(row.name, row)
  return lookups.map((lookup) => ({ lookup, rows: byLookup.get(lookup) as Map<string, ProfileRow> }))
}

/**
 * Applies changes in order. The one with the latest time wins. A value without a time counts as the oldest, and a
 * removal without a time always applies.
 */
export async function setProfiles(
  store: OperationContext,
  changes: ProfileChange[],
): Promise<ProfileOutcome[]> {
  const { tx, cipher, now, facts } = store
  const people = await rowsOfPeople(
    store,
    changes.map(({ subject }) => subject),
    true,
  )
  const written = new Map<string, ProfileRow>()
  const outcomes = changes.map(({ name, purpose, value, changed_at }, index): ProfileOutcome => {
    const { lookup, rows } = people[index] as (typeof people)[number]
    if (!lookup) return 'unknown'
    const [earlier, location] = [rows.get(name), locationOf({ lookup, name })]
    const time = changed_at ?? (value === null ? Infinity : -Infinity)
    if (time < (earlier?.changed_at ?? -Infinity))
      return value === null && !earlier?.sealed ? 'applied' : 'outdated'

    const [text, recorded_at] = [JSON.stringify(value), timeAfter(earlier, now)]
    const sealed = value === null ? null : cipher.seal(toUtf8(text), location)
    const row = { lookup, name, purpose, sealed, changed_at: changed_at ?? null, recorded_at }
    const past = earlier && value === null ? emptied(earlier, recorded_at).changed_at : null
    if (past !== null) row.changed_at = Math.max(past, changed_at ?? past)
    // A restore must not bring back a value that was corrected, any more than one that was removed.
    if (earlier?.sealed && cipher.unseal(earlier.sealed, location).toString() !== text)
      facts.push(removalOf(row))
    rows.set(name, row)
    written.set(location, row)
    return 'applied'
  })
  await tx.insert(profiles, [...written.values()], 'replace')
  return outcomes
}

export async function clearProfiles(
  store: OperationContext,
  clearances: z.infer<typeof ProfileClearance>[],
): Promise<null> {
  const people = await rowsOfPeople(
    store,
    clearances.map(({ subject }) => subject),
    true,
  )
  const cleared = new Map<string, ProfileRow>()
  for (const [index, { purposes, names }] of clearances.entries()) {
    for (const row of people[index]?.rows.values() ?? [])
      if (row.sealed && (purposes.includes(row.purpose) || names.includes(row.name)))
        cleared.set(locationOf(row), emptied(row, timeAfter(row, store.now)))
  }
  for (const row of cleared.values()) store.facts.push(removalOf(row))
  await store.tx.insert(profiles, [...cleared.values()], 'replace')
  return null
}

/** Applies a removal from the journal, unless the value has been written since. */
export async function replayProfileRemoval(
  { tx }: OperationContext,
  { lookup, name, at }: Extract<JournalFact, { fact: 'profile_removal' }>,
): Promise<void> {
  const [row] = await tx.find(profiles, ['lookup', 'name'], [[lookup, name]])
  if (row && row.recorded_at < at) await tx.insert(profiles, [emptied(row, at)], 'replace')
}

/** Decrypts the values that are asked for, or all of them where `names` is left out. */
export async function profilesOf(
  store: OperationContext,
  requests: { subject: SubjectId; names?: string[] }[],
): Promise<Profile[]> {
  const people = await rowsOfPeople(
    store,
    requests.map(({ subject }) => subject),
    false,
  )
  return people.map(({ rows }, index) => {
    const profile: Profile = {}
    for (const { lookup, name, purpose, sealed } of rows.values()) {
      if (!sealed || requests[index]?.names?.includes(name) === false) continue
      const text = store.cipher.unseal(sealed, locationOf({ lookup, name })).toString()
      profile[name] = { value: JSON.parse(text), purpose }
    }
    return profile
  })
}

/** Deletes everybody's values of any name but these. */
export async function pruneProfiles({ tx }: OperationContext, { keep }: { keep: string[] }): Promise<null> {
  const all = tx.on(profiles).deleteFrom('profiles')
  await (keep.length > 0 ? all.where('name', 'not in', keep) : all).execute()
  return null
}
