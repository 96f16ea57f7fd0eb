import { sql } from 'kysely'
import type { Bundle } from '../../../contracts/bundle.ts'
import type { Purpose } from '../../../contracts/privacy/purposes.ts'
import type { Aggregate } from '../../../contracts/semantic/definitions.ts'
import { Consent, TIMELESS } from '../../people/subjects/consent.ts'
import { REAL, type Subject } from '../../people/subjects/subjects.ts'
import type { Transaction } from '../../storage/db/database.ts'
import {
  contains,
  integer,
  joined,
  type Sql,
  selectList,
  selectTexts,
  selectValue,
} from '../../storage/db/json-rows.ts'
import { type Question, type QuestionContext, question } from '../../storage/questions/question.ts'
import type { Backlog } from './backlog.ts'
import { type Remainder, remaindersFor } from './remainders.ts'
import { NO_LAYER } from './running.ts'
import { readFeatures } from './store.ts'

// A question about everyone reads them a page at a time, so its memory depends on the largest person and not on how
// many there are.

const PAGE_PEOPLE = 2000
const PAGE_EVENTS = 30_000
/** A double has a bit for each of this many purposes. */
const MAX_BITS = 52

/** What a figure about the population is computed from. */
export interface PopulationScope extends QuestionContext {
  bundle: Bundle
  now: number
}

export type PopulationQuestion<Asked, Answer> = Question<
  { bundle: Bundle; now: number; asked: Asked },
  Answer
>

/** Declares a question whose answer is about groups of people, and names nobody. */
export function populationQuestion<Asked, Answer>(
  name: string,
  compute: (scope: PopulationScope, asked: Asked) => Promise<Answer>,
): PopulationQuestion<Asked, Answer> {
  return question(name, (context, { bundle, now, asked }) => compute({ ...context, bundle, now }, asked), {
    isAggregate: true,
  })
}

export type Person = Pick<Subject, 'key' | 'consent'>

export function consents(bundle: Bundle, { consent }: Person, purposes: readonly string[]): boolean {
  return purposes.every((name) => {
    const purpose = bundle.purposes.get(name)
    return purpose !== undefined && consent.holds(purpose)
  })
}

export async function highestKey(tx: Transaction): Promise<number> {
  return (await selectValue<number>(tx, sql`select max(key) from subjects`)) ?? 0
}

/** `Consent.holds` for now, in SQL. An entry begins with its purpose and the time of its grant, or null once revoked. */
function holdsNow(tx: Transaction, { name, defaultGranted }: Purpose): Sql {
  const has = (rest: string): Sql => contains(tx, sql`consent`, `[${JSON.stringify(name)},${rest}`)
  return defaultGranted ? sql`not ${has('null')}` : sql`${has('')} and not ${has('null')}`
}

export interface PeopleOptions {
  /** Without this, a person's `consent` tells only what holds now, which the database finds far more quickly. */
  needsConsentTimes?: boolean
}

async function storedPeople(
  { tx, bundle }: Pick<PopulationScope, 'tx' | 'bundle'>,
  [after, last]: [number, number],
  { needsConsentTimes }: PeopleOptions = {},
): Promise<Person[]> {
  const select = (
    item: Sql,
  ): Sql => sql`select ${joined(tx, sql`key || ',' || ${item}`, sql`key`)} from subjects
    where key > ${integer(after)} and key <= ${integer(last)} and sandbox = ${REAL} and consent is not null`
  const purposes = [...bundle.purposes.values()]
  if (needsConsentTimes || purposes.length > MAX_BITS) {
    return (await selectTexts(tx, select(sql`consent || '\t'`))).map((text) => ({
      key: Number.parseInt(text, 10),
      consent: new Consent(text.slice(text.indexOf(',') + 1)),
    }))
  }

  const bits = purposes.map(
    (purpose, at) => sql`case when ${holdsNow(tx, purpose)} then ${integer(2 ** at)} else 0 end`,
  )
  const list = await selectList<number>(
    tx,
    select(sql`(${sql.join([sql`cast(0 as bigint)`, ...bits], sql` + `)})`),
  )
  const shared = new Map<number, Consent>()
  const people: Person[] = []
  for (let index = 0; index < list.length; index += 2) {
    const granted = list[index + 1] as number
    let consent = shared.get(granted)
    if (!consent) {
      consent = new Consent(Consent.NONE)
      for (const [at, { name }] of purposes.entries())
        consent[Math.floor(granted / 2 ** at) % 2 === 1 ? 'grant' : 'revoke'](name, TIMELESS)
      shared.set(granted, consent)
    }
    people.push({ key: list[index] as number, consent })
  }
  return people
}

/** Returns the backlogs of a page's people, which few have. Events that have been revoked may wait in one. */
export async function backlogsOf(
  tx: Transaction,
  people: readonly { key: number }[],
): Promise<Map<number, Backlog | undefined>> {
  const keys = await selectList<number>(
    tx,
    sql`select ${joined(tx, sql`subject`)} from backlogs where ${spanning(people)}`,
  )
  return new Map(Array.from(await readFeatures(tx, NO_LAYER, keys), ([key, { backlog }]) => [key, backlog]))
}

/**
 * Returns the real people who have not been erased, among the keys above `after` and up to `last`, in order. A new
 * grant counts only once the events of the revocation before it have been deleted.
 */
export async function peopleBetween(
  scope: Pick<PopulationScope, 'tx' | 'bundle'>,
  keys: [after: number, last: number],
  options?: PeopleOptions,
): Promise<Person[]> {
  const people = await storedPeople(scope, keys, options)
  const backlogs = await backlogsOf(scope.tx, people)
  for (const person of backlogs.size > 0 ? people : []) {
    for (const { purpose } of backlogs.get(person.key)?.revoked ?? []) {
      person.consent = new Consent(person.consent.serialise())
      person.consent.revoke(purpose, TIMELESS)
    }
  }
  return people
}

/**
 * Yields everyone whose key is above `after`, and reports the progress. Apart from those of its last person, a page
 * has a limited number of events.
 */
export async function* peoplePages(
  scope: Pick<PopulationScope, 'tx' | 'bundle' | 'progress'>,
  { after = 0, ...options }: PeopleOptions & { after?: number | undefined } = {},
): AsyncGenerator<Person[], void> {
  const { tx, progress } = scope
  const highest = await highestKey(tx)
  for (let done = after; done < highest; ) {
    progress(done, highest)
    const most = Math.min(done + PAGE_PEOPLE, highest)
    const full = await selectValue<number>(
      tx,
      sql`select subject from events where subject > ${integer(done)} and subject <= ${integer(most)}
        order by subject limit 1 offset ${integer(PAGE_EVENTS)}`,
    )
    const people = await peopleBetween(scope, [done, full ?? most], options)
    if (people.length > 0) yield people
    done = full ?? most
  }
}

/** A condition on `subject` that holds for the people of a page, and for any between them. */
export const spanning = (people: readonly { key: number }[]) =>
  sql`subject between ${integer(people[0]?.key ?? 1)} and ${integer(people.at(-1)?.key ?? 0)}`

/** Loads the remainders of a page's people for some aggregates. It costs next to nothing where there are none. */
export async function remaindersOf(
  tx: Transaction,
  people: readonly { key: number }[],
  aggregates: readonly Aggregate[],
): Promise<Map<number, Remainder>> {
  if (aggregates.length === 0) return new Map()
  const meanings = sql.join(aggregates.map(({ meaning }) => meaning))
  const holders = new Set(
    await selectList<number>(
      tx,
      sql`select ${joined(tx, sql`subject`)} from (select distinct subject from remainders
        where ${spanning(people)} and definition in (${meanings})) as holders`,
    ),
  )
  return remaindersFor(tx, holders.size === 0 ? [] : people.filter(({ key }) => holders.has(key)), aggregates)
}
