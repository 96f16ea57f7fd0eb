import { sql } from 'kysely'
import type { Bundle } from '../../../contracts/bundle.ts'
import { SCRUB_DAYS } from '../../../contracts/evolution/stored-form.ts'
import { idOf } from '../../../protocols/canonical.ts'
import { DAY } from '../../../protocols/time.ts'
import { eraseInputs } from '../../decisions/engine/revoked-inputs.ts'
import { lockPage, REAL, type Subject } from '../../people/subjects/subjects.ts'
import type { Database, Transaction } from '../../storage/db/database.ts'
import { createTables, type DatabaseSchema } from '../../storage/db/schema.ts'
import { type Row, table } from '../../storage/db/table.ts'
import { noteDeletions } from '../features/deletions.ts'
import { type EventRow, events, replaceEvents } from '../features/events.ts'
import type { FeatureLayer } from '../features/running.ts'
import { readFeatures, saveFeatures } from '../features/store.ts'
import type { RetentionPolicy } from './policy.ts'
import { type RunContext, runHourly } from './runs.ts'

const PAGE = 200
const EVENTS_AT_ONCE = 2000

/**
 * The fields marked `pii`, under their stored names. `marked_at` is null once no stored data holds the field.
 */
export const personalFields = table(
  'personal_fields',
  { sandbox: 'text', event_type: 'text', field: 'text', marked_at: 'integer?' },
  ['sandbox', 'event_type', 'field'],
)
type PersonalField = Row<typeof personalFields>

export const scrubSchema: DatabaseSchema = { name: 'scrub', migrations: [createTables(personalFields)] }

/** Updates the list of personal fields from the bundles, and returns those that are due to be scrubbed. */
async function dueFields(
  tx: Transaction,
  sandbox: string,
  bundles: Bundle[],
  now: number,
): Promise<PersonalField[]> {
  const isKept = ({ event_type, field }: PersonalField): boolean =>
    bundles.some((bundle) => bundle.eventsByEveryName.get(event_type)?.barred.has(field) === false)

  const wanted = bundles
    .flatMap((bundle) => [...bundle.events.values()])
    .flatMap(({ storedName, personal }) =>
      personal.map((field) => ({ sandbox, event_type: storedName, field, marked_at: now })),
    )
  await tx.insert(personalFields, wanted, 'keep')
  const marked = await tx.find(personalFields, ['sandbox'], [[sandbox]])
  await tx.remove(
    personalFields,
    ['sandbox', 'event_type', 'field'],
    marked.filter(isKept).map(({ event_type, field }) => [sandbox, event_type, field]),
  )
  return marked.filter(
    (personal) => !isKept(personal) && (personal.marked_at ?? Infinity) + SCRUB_DAYS * DAY <= now,
  )
}

/** The purposes under which an earlier bundle stored one of the marked fields. */
async function formerPurposes(
  { bundles: { channels, bundleNamed } }: RetentionPolicy,
  marked: PersonalField[],
): Promise<string[]> {
  const purposes = new Set<string>()
  for (const id of new Set(channels.flatMap(({ history }) => history))) {
    const bundle = await bundleNamed(id)
    for (const { event_type, field } of marked) {
      const type = bundle?.eventsByEveryName.get(event_type)
      if (type?.fields.values().some(({ storedName, pii }) => storedName === field && !pii))
        purposes.add(type.purpose)
    }
  }
  return [...purposes]
}

/** How far a process has come within one page of subjects, who may have more events than one transaction should take. */
interface Progress {
  after: number
  last: [subject: number, emitted_at: number, arrival: number]
  /** The subjects and purposes whose decisions have lost their inputs. */
  erased: Set<string>
}

function nextEvents(tx: Transaction, { last }: Progress, page: Subject[]): Promise<EventRow[]> {
  return tx
    .on(events)
    .selectFrom('events')
    .selectAll()
    .where(sql<boolean>`(subject, emitted_at, arrival) > (${sql.join(last)})`)
    .where('subject', '<=', Math.max(0, ...page.map(({ key }) => key)))
    .orderBy('subject')
    .orderBy('emitted_at')
    .orderBy('arrival')
    .limit(EVENTS_AT_ONCE)
    .execute()
}

/** Scrubs the next events of a page of subjects, and returns whether those were the last. */
async function scrubPage(
  tx: Transaction,
  page: Subject[],
  progress: Progress,
  { marked, layer, former }: { marked: PersonalField[]; layer: FeatureLayer; former: string[] },
): Promise<boolean> {
  const read = await nextEvents(tx, progress, page)
  const last = read[EVENTS_AT_ONCE - 1]
  if (last) progress.last = [last.subject, last.emitted_at, last.arrival]
  const locked = new Set(page.map(({ key }) => key))
  const rows = read.filter(
    (row) => locked.has(row.subject) && marked.some(({ event_type }) => event_type === row.event_type),
  )
  const exposed = new Map<number, Set<string>>()
  const changed = rows.filter((row) => {
    const fields = JSON.parse(row.fields)
    const present = marked.filter(
      (personal) => personal.event_type === row.event_type && Object.hasOwn(fields, personal.field),
    )
    if (present.length === 0) return false
    for (const { field } of present) delete fields[field]
    row.fields = JSON.stringify(fields)
    exposed.set(row.subject, (exposed.get(row.subject) ?? new Set<string>()).add(row.purpose))
    return true
  })
  await replaceEvents(tx, changed)
  // There is no way to tell whether an expired event held such a value, so every subject with a remainder is
  // assumed to have had one.
  const features = await readFeatures(
    tx,
    layer,
    page.map(({ key }) => key),
  )
  for (const [subject, { remainders }] of features) {
    if (!last && remainders && former.length > 0)
      exposed.set(subject, new Set([...(exposed.get(subject) ?? []), ...former]))
    if (!exposed.has(subject)) features.delete(subject)
  }
  if (exposed.size > 0 && page[0]?.sandbox === REAL) await noteDeletions(tx, [{ reason: 'scrub' }])
  // Saving drops the states of the definitions that read those fields.
  await saveFeatures(tx, features)

  // A value may have reached any decision through a dimension, so the decisions' inputs are erased as after a
  // revocation.
  const until = Math.max(...marked.map(({ marked_at }) => marked_at as number))
  for (const [subject, purposes] of exposed) {
    for (const purpose of purposes) {
      if (!progress.erased.has(`${subject} ${purpose}`)) await eraseInputs(tx, subject, purpose, until)
      progress.erased.add(`${subject} ${purpose}`)
    }
  }
  return !last
}

/**
 * Erases the values that were stored before their fields were marked `pii`, except for a field that one of
 * the sandbox's bundles still stores. Replicas and restarts share one run.
 */
export async function scrub(database: Database, policy: RetentionPolicy, context: RunContext): Promise<void> {
  const { sandbox, inForce, layer } = policy
  const marked = await database.transaction((tx) => dueFields(tx, sandbox, inForce, context.now))
  if (marked.length === 0) return
  const former = await formerPurposes(policy, marked)
  // A run's cursor is valid only for the fields that it began with, so they are part of the task's name.
  const task = `scrub ${idOf(marked.map((personal) => idOf(personal)).sort())}`
  let progress: Progress | undefined
  await runHourly(database, task, context, async (tx, after) => {
    if (progress?.after !== after)
      progress = { after, last: [after, Number.MAX_SAFE_INTEGER, 0], erased: new Set() }
    const { subjects, next } = await lockPage(tx, after, PAGE, sandbox)
    return (await scrubPage(tx, subjects, progress, { marked, layer, former })) ? next : after
  })
  const done = marked.map((personal) => ({ ...personal, marked_at: null }))
  await database.transaction((tx) => tx.insert(personalFields, done, 'replace'))
}
