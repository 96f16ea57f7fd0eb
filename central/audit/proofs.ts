import { proveInEpoch, tileAround } from '../../protocols/audit/epoch.ts'
import { PulseError } from '../../protocols/errors.ts'
import type { AuditSource } from '../../protocols/exchanges/audit.ts'
import type { Database } from '../db/database.ts'
import { epochHolding, lastEpoch } from './epochs.ts'
import { readHeaders } from './log.ts'
import { auditRecords } from './tables.ts'

/** Answers auditors from the log. Only what is sealed is shown. */
export function auditSource(database: Database): AuditSource {
  return {
    proof: (recordId) =>
      database.transaction(async (tx) => {
        const [record] = await tx.find(auditRecords, ['record_id'], [[recordId]])
        if (!record) throw new PulseError('not_found', `the audit log has no record ${recordId}`)
        const epoch = await epochHolding(tx, record.position)
        if (!epoch) {
          const message = `${recordId} is not sealed yet; ask again once its epoch has closed`
          throw new PulseError('not_sealed', message, 'unknown')
        }
        const root = epoch.root.payload
        const tile = await readHeaders(tx, tileAround(root, record.position))
        const path = proveInEpoch(root, record.position, tile, epoch.tiles)
        return { epoch: root.epoch, header: record.header, path }
      }),
    headers: ({ from, to }) =>
      database.transaction(async (tx) => {
        const sealed = (await lastEpoch(tx))?.root.payload.range.to ?? 0
        if (from >= sealed) throw new PulseError('not_sealed', `record ${from} is not sealed yet`, 'unknown')
        return readHeaders(tx, { from, to: Math.min(to, sealed) })
      }),
  }
}
