import { randomBytes } from 'node:crypto'
import { base32crockford } from '@scure/base'
import { encodeTime } from 'ulid'
import { hashBody, hashHeader, hashRecordId, packHeader } from '../../protocols/audit/header.ts'
import { canonicalText } from '../../protocols/canonical.ts'
import { MAX_HEADERS } from '../../protocols/exchanges/audit.ts'
import type { IndexRange } from '../../protocols/records/root.ts'
import type { Transaction } from '../db/database.ts'
import type { Row } from '../db/table.ts'
import { auditHead, auditRecords } from './tables.ts'

export interface AuditEntry {
  id: string
  auditClass: string
  recordedAt: number
  /** It outlives an erasure, so it holds no event id and no input value. */
  body: object
}

/** A ULID with 80 fresh random bits. Knowing one is what entitles a person to its proof. */
export function newRecordId(now: number): string {
  return encodeTime(now) + base32crockford.encode(randomBytes(10))
}

export async function readHead(tx: Transaction, lock = false): Promise<Row<typeof auditHead>> {
  const [head] = await tx.find(auditHead, ['id'], [[1]], { lock })
  return head as Row<typeof auditHead>
}

/** Call this last in a transaction: from here to its commit, every other writer waits. */
export async function appendRecords(tx: Transaction, entries: AuditEntry[]): Promise<void> {
  if (entries.length === 0) return
  const hashed = entries.map(({ id, auditClass, recordedAt, body: value }) => {
    const [salt, body] = [randomBytes(16), canonicalText(value)]
    return {
      id,
      auditClass,
      recordedAt,
      salt,
      body,
      idHash: hashRecordId(id),
      bodyHash: hashBody(salt, body),
    }
  })

  const head = await readHead(tx, true)
  const rows = hashed.map(({ id, auditClass, recordedAt, salt, body, idHash, bodyHash }) => {
    const position = head.size++
    const header = packHeader(position, head.last_hash, idHash, bodyHash)
    head.last_hash = hashHeader(header)
    return { position, record_id: id, header, audit_class: auditClass, recorded_at: recordedAt, salt, body }
  })
  await tx.insert(auditRecords, rows)
  await tx.insert(auditHead, [head], 'replace')
}

/** The first page of the headers in a range, packed. */
export async function readHeaders(tx: Transaction, { from, to }: IndexRange): Promise<Uint8Array> {
  const rows = await tx
    .on(auditRecords)
    .selectFrom('audit_records')
    .select('header')
    .where('position', '>=', from)
    .where('position', '<', to)
    .orderBy('position')
    .limit(MAX_HEADERS)
    .execute()
  return Buffer.concat(rows.map(({ header }) => header))
}
