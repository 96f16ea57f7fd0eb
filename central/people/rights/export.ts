import { setImmediate } from 'node:timers/promises'
import type { SubjectExport } from '../../../protocols/admin/rights.ts'
import { buildReceipt } from '../../../protocols/audit/receipt.ts'
import { MIB } from '../../../protocols/bytes.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { asWritten } from '../../../protocols/telemetry/ids.ts'
import { instant } from '../../../protocols/time.ts'
import { appendRecords } from '../../audit/log.ts'
import { auditSource } from '../../audit/proofs.ts'
import type { AskOptions } from '../../storage/questions/questions.ts'
import type { Person } from '../identity/identifiers.ts'
import { findPerson, type RightsContext, rightsEntry } from './context.ts'
import { HELD_DATA } from './held-data.ts'
import { type Fragment, itemsOf, JsonWriter, membersOf } from './json-writer.ts'
import { mergedIdsOf } from './merge.ts'

/** An app's export is one reply, which central must hold whole. */
export const MAX_APP_EXPORT = 16 * MIB
const RECEIPTS_PER_REPORT = 100

/** A decision has no receipt until its epoch is sealed and cosigned. The export then lists it as missing. */
async function* receiptsFor(
  { database, peer }: RightsContext,
  ids: string[],
  onProgress: AskOptions['onProgress'],
): AsyncGenerator<Fragment> {
  const source = auditSource(database)
  const missing: SubjectExport['receipts_missing'] = []
  yield itemsOf(['receipts'], [])
  for (const [done, decision_id] of ids.entries()) {
    await setImmediate()
    if (done % RECEIPTS_PER_REPORT === 0) onProgress?.({ done, total: ids.length, phase: 'making receipts' })
    try {
      yield itemsOf(['receipts'], [buildReceipt(peer.ledger, decision_id, await source.proof(decision_id))])
    } catch (error) {
      if (!(error instanceof PulseError)) throw error
      missing.push({ decision_id, reason: error.code })
    }
  }
  yield itemsOf(['receipts_missing'], missing)
}

/**
 * Yields the JSON of all that central holds about a person, no faster than it is taken. By the time of the first
 * part the person has been found, and the export recorded.
 */
export async function* exportText(
  rights: RightsContext,
  person: Person,
  actor: string,
  { signal, onProgress }: AskOptions = {},
): AsyncGenerator<string, void> {
  const { database, identity, questions, peer } = rights
  const [bundle, now] = [await rights.realBundle(), rights.clock()]
  const { id } = await findPerson(rights, person, 'export')
  const writer = new JsonWriter()
  const decisionIds: string[] = []
  let isBegun = false
  // Progress would begin the response, after which a refusal could no longer have its status.
  const options: AskOptions = { signal, onProgress: (progress) => isBegun && onProgress?.(progress) }
  for await (const { subject_id, pages } of questions.stream(HELD_DATA, { id, bundle, now }, options)) {
    if (!isBegun) {
      await database.transaction((tx) =>
        appendRecords(tx, [rightsEntry('data.exported', now, { subject_id, actor })]),
      )
      const head = {
        type: 'subject_export',
        version: 1,
        network: peer.ledger.network,
        exported_at: instant(now),
      }
      const held = await identity.rights.holdingsOf(subject_id, 'export')
      const mapped = held && { ...held, identity: held.identity && asWritten(held.identity) }
      const merged = await mergedIdsOf(rights, subject_id)
      yield `{${writer.write(membersOf([], { ...head, subject_id, ...mapped, merged }))}`
      isBegun = true
    }
    for (const page of pages) decisionIds.push(...(page.decisionIds ?? []))
    yield pages.map((page) => writer.write(page)).join('')
  }
  yield writer.write(membersOf(['dry_runs'], {}))
  for await (const fragment of receiptsFor(rights, decisionIds, onProgress)) yield writer.write(fragment)
  yield writer.end()
}

export async function exportForApp(
  rights: RightsContext,
  person: Person,
  actor: string,
): Promise<SubjectExport> {
  let text = ''
  for await (const part of exportText(rights, person, actor)) {
    text += part
    if (text.length > MAX_APP_EXPORT)
      throw new PulseError(
        'too_large',
        `this export has over ${MAX_APP_EXPORT / MIB} MiB; an operator can make it with pulse subject export`,
      )
  }
  return JSON.parse(text)
}
