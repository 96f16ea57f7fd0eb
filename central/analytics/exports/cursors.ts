import { setTimeout } from 'node:timers/promises'
import type { Bundle } from '../../../contracts/bundle.ts'
import { CURSOR_DAYS, type ExportKind } from '../../../protocols/admin/exports.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { DAY } from '../../../protocols/time.ts'
import { appendRecords, newRecordId, readHead } from '../../audit/log.ts'
import { requireRecording } from '../../audit/recording.ts'
import { auditFlags } from '../../audit/tables.ts'
import type { Core } from '../../core.ts'
import { deletions, exportCursors } from '../../events/features/deletions.ts'
import { events } from '../../events/features/events.ts'
import { hasPendingRevocation } from '../../events/features/store.ts'
import { personalFields } from '../../events/retention/scrub.ts'
import { rightsEntry } from '../../people/rights/context.ts'
import { rotations } from '../../people/rotation/tables.ts'
import { REAL } from '../../people/subjects/subjects.ts'
import { type Database, PAGE_ROWS, type Transaction } from '../../storage/db/database.ts'
import { settledPosition } from '../../storage/db/positions.ts'
import { eventFormsOf } from './event-forms.ts'
import type { ExportPlan, Reached } from './sections.ts'

// An export reports the deletions between two cursors, and then the rows that were added between them and still
// exist. Whatever changes while it is being read has a later position, and is put right by the next export. So
// the pages need not come from one snapshot.

type Sources = Pick<Core, 'database' | 'config' | 'blocker' | 'clock'>

/**
 * Returns a text that changes whenever positions may be used again, after a recovery or a move to PostgreSQL, and
 * whenever pseudonyms change.
 */
async function eraOf(tx: Transaction): Promise<string> {
  const recovery = await tx.find(auditFlags, ['name'], [['recovered_at'], ['gap']], { columns: ['value'] })
  const salts = await tx
    .on(rotations)
    .selectFrom('salt_rotations')
    .select(['generation', 'cursor', 'completed_at'])
    .where('approved_by', 'is not', null)
    .orderBy('generation')
    .execute()
  return JSON.stringify([tx.dialect, recovery.map(({ value }) => value).sort(), salts])
}

async function hasScrubbed(tx: Transaction, after: number, until: number): Promise<boolean> {
  const found = tx.on(deletions).selectFrom('deletions').select('position').where('reason', '=', 'scrub')
  const between = found.where('position', '>', after).where('position', '<=', until)
  return (await between.limit(1).executeTakeFirst()) !== undefined
}

/** Records an export, stores its cursor, and returns what it has to read. */
export async function planExport(
  core: Sources,
  { kind, from, actor }: { kind: ExportKind; from: string | undefined; actor: string },
  bundles: Bundle[],
  signal: AbortSignal,
): Promise<ExportPlan> {
  const { database, config, clock } = core
  if (from && !from.startsWith(kind))
    throw new PulseError('malformed', `that cursor is not from an export of ${kind}`, 'usage')
  requireRecording(core)
  const cursor = `${kind}_${newRecordId(clock())}`
  // Until this row is complete, it keeps every deletion from being pruned.
  const row = { cursor, issued_at: clock(), deletion: 0, state: 'null' }
  const { last, era, personal } = await database.transaction(async (tx) => {
    await tx.exclusive('deletions')
    await tx.insert(exportCursors, [row])
    const [found] = await tx.find(exportCursors, ['cursor'], from ? [[from]] : [])
    // The old cursor may be about to expire, and its deletions must last while this export reads them.
    if (found) await tx.insert(exportCursors, [{ ...found, issued_at: row.issued_at }], 'replace')
    return {
      last: JSON.parse(found?.state ?? 'null') as Reached | null,
      era: await eraOf(tx),
      personal: await tx.find(personalFields, ['sandbox'], [[REAL]]),
    }
  })

  try {
    // Rows come first. A deletion that was made before a row was added then never lands in a later export than
    // that row, where it would delete it.
    const position =
      kind === 'events'
        ? await settledPosition(database, events, signal)
        : (await database.transaction((tx) => readHead(tx))).size - 1
    const deletion = await settledPosition(database, deletions, signal)
    // A large person's rows go only after their revocation has been noted.
    while (await database.transaction((tx) => hasPendingRevocation(tx)))
      await setTimeout(100, undefined, { signal })
    return await database.transaction(async (tx) => {
      const since = last?.era === era && !(await hasScrubbed(tx, last.deletion, deletion)) ? last : undefined
      const forms = kind === 'events' ? eventFormsOf(bundles, personal, config.shadow) : {}
      // The highest position falls when the newest rows are deleted.
      const until = {
        ...{ era, forms },
        position: Math.max(position, since?.position ?? position),
        deletion: Math.max(deletion, since?.deletion ?? deletion),
      }
      const isReset = from !== undefined && !since
      await tx.insert(
        exportCursors,
        [{ ...row, deletion: until.deletion, state: JSON.stringify(until) }],
        'replace',
      )
      const details = { exported: kind, is_whole: !since, actor }
      await appendRecords(tx, [rightsEntry('data.bulk_exported', clock(), details)])
      return { cursor, since, until, isReset }
    })
  } catch (error) {
    await database.transaction((tx) => tx.remove(exportCursors, ['cursor'], [[cursor]]))
    throw error
  }
}

/** Deletes old cursors, and a page of the deletions that no cursor needs. Returns whether there may be more. */
export function prune(database: Database, now: number): Promise<boolean> {
  return database.transaction(async (tx) => {
    await tx.exclusive('deletions')
    const [cursors, log] = [tx.on(exportCursors), tx.on(deletions)]
    await cursors
      .deleteFrom('export_cursors')
      .where('issued_at', '<', now - CURSOR_DAYS * DAY)
      .execute()
    const { needed } = await cursors
      .selectFrom('export_cursors')
      .select(({ fn }) => fn.min<number | null>('deletion').as('needed'))
      .executeTakeFirstOrThrow()
    const unneeded = log.selectFrom('deletions').where('position', '<=', needed ?? Number.MAX_SAFE_INTEGER)
    const page = unneeded.select('position').orderBy('position').limit(PAGE_ROWS)
    const { numDeletedRows } = await log
      .deleteFrom('deletions')
      .where('position', 'in', page)
      .executeTakeFirstOrThrow()
    return Number(numDeletedRows) === PAGE_ROWS
  })
}
