import { randomBytes } from 'node:crypto'
import { ulid } from 'ulid'
import { hashBody, hashHeader, hashRecordId, packHeader } from '../../protocols/audit/header.ts'
import { canonicalText } from '../../protocols/canonical.ts'
import { MAX_HEADERS } from '../../protocols/exchanges/audit.ts'
import type { IndexRange } from '../../protocols/records/root.ts'
import { instant } from '../../protocols/time.ts'
import type { Transaction } from '../storage/db/database.ts'
import type { Row } from '../storage/db/table.ts'
import { auditHead, auditRecords } from './tables.ts'

export interface AuditEntry {
  id: string
  auditClass: string
  recordedAt: number
  /** The body outlives an erasure, so it must hold no event id and no input value. */
  body: object
}

let unused = Buffer.alloc(0)

/** Asking for random bytes costs far more than making them, so they are drawn many at a time. */
function freshBytes(count: number): Uint8Array {
  if (unused.length < count) unused = randomBytes(4096)
  const fresh = unused.subarray(0, count)
  unused = unused.subarray(count)
  return fresh
}

/**
 * Returns a ULID with 80 fresh random bits. It must be unguessable, because whoever knows a record's id may
 * ask for its proof.
 */
export function newRecordId(now: number): string {
  const bytes = freshBytes(16)
  let at = 0
  // Each of the 16 characters takes the top five bits of a byte.
  return ulid(now, () => (bytes[at++] as number) / 256)
}

export async function readHead(tx: Transaction, lock = false): Promise<Row<typeof auditHead>> {
  const [head] = await tx.find(auditHead, ['id'], [[1]], { lock })
  return head as Row<typeof auditHead>
}

type UnchainedRecord = Omit<Row<typeof auditRecords>, 'position' | 'header'> & {
  idHash: Uint8Array
  bodyHash: Uint8Array
}

/** Appends records to the end of the hash chain. */
export async function chainRecords(tx: Transaction, records: UnchainedRecord[]): Promise<void> {
  const head = await readHead(tx, true)
  const rows = records.map(({ record_id, audit_class, recorded_at, salt, body, idHash, bodyHash }) => {
    const position = head.size++
    const header = packHeader(position, head.last_hash, idHash, bodyHash)
    head.last_hash = hashHeader(header)
    return { position, record_id, header, audit_class, recorded_at, salt, body }
  })
  await tx.insert(auditRecords, rows)
  await tx.insert(auditHead, [head], 'replace')
}

/** Whether a value is plain data whose numbers are finite and whose keys all ascend. */
function isInOrder(value: unknown): boolean {
  if (typeof value !== 'object' || value === null) return typeof value !== 'number' || Number.isFinite(value)
  if (Array.isArray(value)) return value.every(isInOrder)
  let last = ''
  for (const key in value) {
    if (key < last || !isInOrder((value as Record<string, unknown>)[key])) return false
    last = key
  }
  return !('toJSON' in value)
}

/**
 * RFC 8785 is `JSON.stringify` with sorted keys and no lone surrogates. Sorting costs five times as much as the
 * rest, so a decision's body is built with its keys in order.
 */
function bodyText(body: object): string {
  const text = isInOrder(body) && JSON.stringify(body)
  return text && !text.includes('\\ud') ? text : canonicalText(body)
}

/**
 * Appends entries to the audit log. Call this last in a transaction, because every other writer waits from
 * here until the commit.
 */
export async function appendRecords(tx: Transaction, entries: AuditEntry[]): Promise<void> {
  const records = entries.map(({ id, auditClass, recordedAt, body: value }) => {
    const [salt, body] = [freshBytes(16), bodyText(value)]
    const [idHash, bodyHash] = [hashRecordId(id), hashBody(salt, body)]
    return { record_id: id, audit_class: auditClass, recorded_at: recordedAt, salt, body, idHash, bodyHash }
  })
  if (records.length > 0) await chainRecords(tx, records)
}

/** An entry for something that central did by itself or that its operator asked for. */
export function metaEntry(kind: string, now: number, details: object): AuditEntry {
  const id = newRecordId(now)
  return {
    id,
    auditClass: 'meta',
    recordedAt: now,
    body: { kind, record_id: id, recorded_at: instant(now), ...details },
  }
}

/** Returns the first page of the headers in a range, concatenated. */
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
