import { decodeTime } from 'ulid'
import { Ulid } from '../../protocols/audit/header.ts'
import { DAY } from '../../protocols/time.ts'

/** Leap days are counted in, so that no body goes early. */
const years = (count: number): number => Math.ceil(count * 365.25) * DAY

export const SHORTEST_BODY_LIFETIME = years(1)

/** How long the body of a record is kept. Its header is kept for good. */
export function bodyLifetime(auditClass: string): number {
  if (/^(billing|tier)_/.test(auditClass)) return years(7)
  return auditClass.startsWith('outbound_') ? years(3) : SHORTEST_BODY_LIFETIME
}

/** It goes by the time in the id, which the header vouches for. A day is allowed for another replica's clock. */
export function mayLackBody(recordId: string, auditClass: string, now: number): boolean {
  return Ulid.safeParse(recordId).success && decodeTime(recordId) + bodyLifetime(auditClass) <= now + DAY
}
