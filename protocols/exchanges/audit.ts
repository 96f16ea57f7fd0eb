import * as z from 'zod'
import { HEADER_BYTES, Ulid } from '../audit/header.ts'
import type { Proof } from '../audit/receipt.ts'
import { KIB, MIB } from '../bytes.ts'
import { Bytes } from '../parse.ts'
import { Position } from '../records/registry.ts'
import { IndexRange } from '../records/root.ts'
import type { Exchange } from './wire.ts'

export const MAX_HEADERS = 8192

const sized = (length: number) =>
  Bytes.check(z.refine((bytes) => bytes.length === length, `expected ${length} bytes`))

/** Requests the proof that a record is in its epoch. Anyone who knows the record's id may ask. */
export const PROOF: Exchange<string, Proof> = {
  name: 'proof',
  request: Ulid,
  response: z.strictObject({
    epoch: Position,
    header: sized(HEADER_BYTES),
    path: z.array(sized(32)).max(64),
  }),
  maxRequestBytes: KIB,
  maxResponseBytes: 8 * KIB,
}

/**
 * Requests packed, sealed headers from the start of the range. The response may hold fewer than were
 * requested.
 */
export const HEADERS: Exchange<IndexRange, Uint8Array> = {
  name: 'headers',
  request: IndexRange,
  response: Bytes,
  maxRequestBytes: KIB,
  maxResponseBytes: MIB,
}

/** The source from which a node answers auditors' requests. */
export interface AuditSource {
  proof(recordId: string): Promise<Proof>
  headers(range: IndexRange): Promise<Uint8Array>
}
