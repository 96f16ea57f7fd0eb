import { sql } from 'kysely'
import { DAY } from '../../../protocols/time.ts'
import type { Database, Transaction } from '../../storage/db/database.ts'
import { rebuildTable } from '../../storage/db/rebuild.ts'
import { createTables } from '../../storage/db/schema.ts'
import { type Row, table } from '../../storage/db/table.ts'
import { eventKeys, unhashedKeys } from './duplicate-keys.ts'
import { events } from './events.ts'
import { groupHash, tierStart } from './retention-groups.ts'

/** In this version a row was also the event's duplicate key, and so stayed, emptied, when the event went. */
export const eventsOfVersion1 = table(
  'events',
  {
    event_id: 'text',
    subject: 'integer',
    source: 'text',
    emitted_at: 'integer?',
    ingested_at: 'integer?',
    event_type: 'text?',
    purpose: 'text?',
    contract_id: 'text?',
    fields: 'text?',
    arrival: 'integer?',
    sample: 'text?',
    key_until: 'integer?',
  },
  ['event_id', 'subject', 'source'],
  { columns: ['subject', 'emitted_at'] },
)

const groups = table(
  'migrated_groups',
  { sandbox: 'text', event_type: 'text', contract_id: 'text', retention_group: 'integer' },
  ['sandbox', 'event_type', 'contract_id'],
)

/** A migration has no bundle, so it judges a type's lifetime by the age that its oldest event has reached. */
async function groupsOfStoredEvents(tx: Transaction): Promise<Row<typeof groups>[]> {
  type Found = Omit<Row<typeof groups>, 'retention_group'> & { oldest: number; latest: number }
  const { rows } = await sql<Found>`
    select s.sandbox, e.event_type, e.contract_id, min(e.emitted_at) as oldest, max(e.ingested_at) as latest
    from events as e join subjects as s on s.key = e.subject
    where e.fields is not null group by 1, 2, 3`.execute(tx.on(events))
  const now = rows.reduce((time, { latest }) => Math.max(time, latest), -Infinity)
  const oldestOf = new Map<string, number>()
  for (const { event_type, oldest } of rows)
    oldestOf.set(event_type, Math.min(oldest, oldestOf.get(event_type) ?? oldest))
  return rows.map(({ sandbox, event_type, contract_id }) => {
    const tier = tierStart((now - (oldestOf.get(event_type) as number)) / DAY)
    const retention_group = tier + groupHash(sandbox, event_type, contract_id)
    return { sandbox, event_type, contract_id, retention_group }
  })
}

/** Moves the duplicate keys out of `events`, and gives each event a position and a retention group. */
export async function separateKeys(tx: Transaction, database: Database): Promise<void> {
  const db = tx.on(events)
  await createTables(eventKeys, unhashedKeys, groups)(tx, database)
  await sql`insert into unhashed_keys (subject, source, event_id)
    select subject, source, event_id from events order by 1, 2, 3`.execute(db)
  await tx.insert(groups, await groupsOfStoredEvents(tx))
  // Nothing uses `key_until` any more. It is not dropped, since an operator's own view may name it.
  const { position, retention_group, waited_ms, ...kept } = events.columns
  const columns = { ...kept, key_until: 'integer?' as const, waited_ms, retention_group, position }
  const copied = [...Object.keys(kept), 'waited_ms']
  await db.schema.dropIndex('events_by_subject_emitted_at').ifExists().execute()
  await rebuildTable(tx, database, { ...events, columns }, [...copied, 'retention_group'], (old) => {
    return sql`select ${sql.join(copied.map((name) => sql.id('e', name)))}, g.retention_group
      from ${old} as e join subjects as s on s.key = e.subject
      join migrated_groups as g
        on g.sandbox = s.sandbox and g.event_type = e.event_type and g.contract_id = e.contract_id
      where e.fields is not null`
  })
  await db.schema.dropTable(groups.name).execute()
}
