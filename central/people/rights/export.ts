import { setImmediate } from 'node:timers/promises'
import { isDeepStrictEqual } from 'node:util'
import type { Bundle } from '../../../contracts/bundle.ts'
import type { ExportedEvent, SubjectExport } from '../../../protocols/admin/rights.ts'
import { buildReceipt } from '../../../protocols/audit/receipt.ts'
import { toHex } from '../../../protocols/bytes.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { asWritten } from '../../../protocols/telemetry/ids.ts'
import { instant } from '../../../protocols/time.ts'
import { appendRecords } from '../../audit/log.ts'
import { auditSource } from '../../audit/proofs.ts'
import { describeDecision, withRecords } from '../../decisions/engine/stored.ts'
import { decisions } from '../../decisions/engine/tables.ts'
import { countsFrom } from '../../events/features/coverage.ts'
import { type EventRow, events } from '../../events/features/events.ts'
import { NO_LAYER } from '../../events/features/running.ts'
import { featuresAt, readFeatures } from '../../events/features/store.ts'
import type { Transaction } from '../../storage/db/database.ts'
import type { Person } from '../identity/identifiers.ts'
import { consentHistories, personalTables, REAL, type Subject } from '../subjects/subjects.ts'
import { consentOf } from './consent.ts'
import { type RightsContext, rightsEntry, withPerson } from './context.ts'
import { mergedIdsOf } from './merge.ts'

/** The tables that have their own section in an export. Every other table is exported as it is stored. */
const PRESENTED = ['events', 'decisions', 'features', 'consent_changes', 'event_keys', 'merges']

/**
 * Describes an event under today's names. A field that today's contract hides is still held, and so is still
 * exported.
 */
function describeEvent(row: EventRow, bundle: Bundle | undefined): ExportedEvent {
  const { event_id, source, event_type, purpose } = row
  const type = bundle?.eventsByEveryName.get(event_type as string)
  const stored = JSON.parse(row.fields)
  const fields = type ? type.fromStored(stored) : stored
  return {
    event_id,
    source,
    event_type: type?.name ?? event_type,
    purpose,
    emitted_at: instant(row.emitted_at as number),
    ingested_at: instant(row.ingested_at as number),
    fields,
    ...(!isDeepStrictEqual(fields, stored) && { stored_fields: stored }),
  }
}

async function otherRows(
  tx: Transaction,
  { key }: Subject,
): Promise<Record<string, Record<string, unknown>[]>> {
  const other: Record<string, Record<string, unknown>[]> = {}
  for (const table of await personalTables(tx)) {
    const rows = PRESENTED.includes(table.name) ? [] : await tx.find(table, ['subject'], [[key]])
    if (rows.length === 0) continue
    other[table.name] = rows.map((row) =>
      Object.fromEntries(
        Object.entries(row)
          .filter(([name]) => name !== 'subject' && name !== 'handle')
          .map(([name, value]) => [name, value instanceof Uint8Array ? toHex(value) : value]),
      ),
    )
  }
  return other
}

async function subjectDataOf(tx: Transaction, subject: Subject, bundle: Bundle | undefined, now: number) {
  const [snapshot] = bundle ? await featuresAt(tx, bundle, [subject], now) : []
  const eventRows = await tx.find(events, ['subject'], [[subject.key]])
  const received = (await readFeatures(tx, NO_LAYER, [subject.key])).get(subject.key)?.arrivals ?? 0
  const decisionRows = await withRecords(tx, await tx.find(decisions, ['subject'], [[subject.key]]))
  return {
    consent: await consentOf(tx, subject, bundle),
    events: eventRows
      .sort((a, b) => (a.arrival ?? -1) - (b.arrival ?? -1))
      .map((row) => describeEvent(row, bundle)),
    expired_events: Math.max(0, received - eventRows.length),
    features: snapshot?.features ?? {},
    counts_from: bundle ? await countsFrom(tx, bundle, now, await consentHistories(tx, [subject.key])) : {},
    noisy: {
      features: [...(bundle?.metrics.values() ?? [])].flatMap(({ key, isNoisy }) => (isNoisy ? key : [])),
      reports: snapshot?.reports ?? [],
    },
    dimensions: snapshot?.subject ?? {},
    decisions: decisionRows.sort((a, b) => a.row.decided_at - b.row.decided_at).map(describeDecision),
    other: await otherRows(tx, subject),
  }
}

/** A decision has no receipt until its epoch is sealed and cosigned. The export then lists it as missing. */
async function receiptsFor(
  { database, peer }: RightsContext,
  ids: string[],
): Promise<Pick<SubjectExport, 'receipts' | 'receipts_missing'>> {
  const source = auditSource(database)
  const receipts: SubjectExport['receipts'] = []
  const receipts_missing: SubjectExport['receipts_missing'] = []
  for (const decision_id of ids) {
    await setImmediate()
    try {
      receipts.push(buildReceipt(peer.ledger, decision_id, await source.proof(decision_id)))
    } catch (error) {
      if (!(error instanceof PulseError)) throw error
      receipts_missing.push({ decision_id, reason: error.code })
    }
  }
  return { receipts, receipts_missing }
}

/** Exports all that central holds about a person, as of one moment. */
export async function exportPerson(
  rights: RightsContext,
  person: Person,
  actor: string,
): Promise<SubjectExport> {
  const [bundle, now] = [await rights.realBundle(), rights.clock()]
  const { subject_id, real, dry_runs } = await withPerson(
    rights,
    { person, reason: 'export' },
    async (tx, subjects) => {
      const held = new Map<string, Awaited<ReturnType<typeof subjectDataOf>>>()
      for (const subject of subjects)
        held.set(
          subject.sandbox,
          await subjectDataOf(tx, subject, subject.sandbox === REAL ? bundle : undefined, now),
        )
      const { id } = subjects[0]
      await appendRecords(tx, [rightsEntry('data.exported', now, { subject_id: id, actor })])
      return {
        subject_id: id,
        real: held.get(REAL),
        dry_runs: Object.fromEntries([...held].filter(([name]) => name !== REAL)),
      }
    },
  )
  const mapped = await rights.identity.rights.holdingsOf(subject_id, 'export')
  return {
    type: 'subject_export',
    version: 1,
    network: rights.peer.ledger.network,
    exported_at: instant(now),
    subject_id,
    ...(mapped && { ...mapped, identity: mapped.identity && asWritten(mapped.identity) }),
    merged: await mergedIdsOf(rights, subject_id),
    ...real,
    ...(await receiptsFor(rights, real?.decisions.map(({ decision_id }) => decision_id) ?? [])),
    dry_runs,
  }
}
