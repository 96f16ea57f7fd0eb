import { sql } from 'kysely'
import type { Aggregate } from '../../../contracts/semantic/definitions.ts'
import type { Transaction } from '../../storage/db/database.ts'
import { integer, joined, type Sql, selectList, selectValue } from '../../storage/db/json-rows.ts'
import { DETAILS, type Details, detailedTypesOf, EventReader, eventOf } from './event-reader.ts'
import type { PastEvent } from './events.ts'

/** About how many events are read at a time. */
const SLICE = 5000

/** The events of one retention group after one time and up to another. */
const inRange = (group: number, after: number, until = Infinity): Sql =>
  sql`events where retention_group = ${integer(group)}
    and emitted_at > ${integer(after)} and emitted_at <= ${integer(until)}`

async function* itemsIn(tx: Transaction, item: Sql, ...range: [number, number, number]) {
  const [group, , until] = range
  // An import may have given any number of events the same time. Those are then read in several parts.
  const ties = await selectValue<number>(tx, sql`select count(*) from ${inRange(group, until - 1, until)}`)
  const parts = Math.max(1, Math.ceil((ties ?? 0) / (8 * SLICE)))
  for (let part = 0; part < parts; part++) {
    const share = parts > 1 ? sql`and position % ${integer(parts)} = ${integer(part)}` : sql``
    yield await selectList<number | Details>(
      tx,
      sql`select ${joined(tx, item)} from ${inRange(...range)} ${share}`,
    )
  }
}

/**
 * Visits everyone's events that some aggregates count after their times, in no order. Events arrive roughly in the
 * order of their times, so this reads the table far more in sequence than going from person to person does.
 */
export async function scanEvents(
  tx: Transaction,
  wanted: readonly { aggregate: Aggregate; after: number }[],
  visit: (subject: number, event: PastEvent) => void,
  progress: (done: number, total: number) => void,
): Promise<void> {
  const { types } = await EventReader.open(
    tx,
    wanted.map(({ aggregate }) => aggregate),
  )
  const runs = types.flatMap((type) => type.groups.map((group) => ({ ...type, group })))
  for (const [index, { storedName, isSampled, group }] of runs.entries()) {
    const earliest = (typesOf: (aggregate: Aggregate) => readonly string[]): number =>
      Math.min(
        ...wanted.flatMap(({ aggregate, after }) => (typesOf(aggregate).includes(storedName) ? after : [])),
      )
    let after = earliest(({ storedEvents }) => storedEvents)
    const detailsAfter = isSampled ? after : earliest(detailedTypesOf)
    const timeOf = (place: Sql): Promise<number | undefined> =>
      selectValue(tx, sql`select emitted_at from ${inRange(group, after)} order by emitted_at ${place}`)
    const [start = 0, end = after] = [await timeOf(sql`limit 1`), await timeOf(sql`desc limit 1`)]
    while (after < end) {
      progress(
        Math.floor(1000 * (index + Math.max(0, after - start) / (end - start + 1))),
        1000 * runs.length,
      )
      const hasDetails = after >= detailsAfter
      const full = (await timeOf(sql`limit 1 offset ${integer(SLICE)}`)) ?? end
      const until = hasDetails ? full : Math.min(full, detailsAfter)
      const item = sql`subject || ',' || emitted_at${hasDetails ? sql` || ',' || ${DETAILS}` : sql``}`
      for await (const items of itemsIn(tx, item, group, after, until)) {
        for (let at = 0; at < items.length; at += hasDetails ? 3 : 2) {
          const details = hasDetails ? (items[at + 2] as Details) : undefined
          visit(items[at] as number, eventOf(storedName, items[at + 1] as number, details))
        }
      }
      after = until
    }
  }
}
