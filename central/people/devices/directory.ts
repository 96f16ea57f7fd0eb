import { setImmediate } from 'node:timers/promises'
import type { PublicKey } from '../../../protocols/crypto/keys.ts'
import { keyIdOf } from '../../../protocols/devices/consent-token.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { type Clock, HOUR } from '../../../protocols/time.ts'
import { type Database, PAGE_ROWS, type Transaction } from '../../storage/db/database.ts'
import type { Handle, Pseudonym } from '../identity/identifiers.ts'
import { readByKeys, type Subject } from '../subjects/subjects.ts'
import { type DeviceRow, deviceKeys, devices } from './tables.ts'

const MAX_WAITING = 10_000

/** The reasons why a key is not, or is no longer, a device's key. */
export const ABSENCE_REASONS = {
  unknown_key: 'this key is neither a service of the registry nor an enrolled device',
  erased: "this device's person was erased",
  device_revoked: 'an operator revoked this device',
  signed_out: 'this device was signed out; enrol a new key',
  key_replaced: 'this device has a newer key',
} as const
export type AbsenceReason = keyof typeof ABSENCE_REASONS

export interface Device {
  row: DeviceRow
  /** The subject as it was read, without a lock. */
  subject: Subject
}

/** What central knows about a key. A key that has ended still has its device for some days. */
export type DeviceKeyStatus =
  { absence: undefined; device: Device } | { absence: AbsenceReason; device?: Device }

/**
 * Returns the salt generation of `subject.id`. The subject has one only once a rotation has renamed the
 * person, and is then the first to know it, so the higher of the two counts.
 */
export const generationOf = (subject: Subject, known: { generation: number }): number =>
  Math.max(subject.generation, known.generation)

/**
 * Builds the pseudonym from central's own tables, so that a poll costs identity mapping no call and no entry
 * in its access log.
 */
export function pseudonymOf({ row, subject }: Device): Pseudonym {
  return { subject_id: subject.id, generation: generationOf(subject, row), handle: row.handle as Handle }
}

export const absent = (absence: AbsenceReason): PulseError =>
  new PulseError(absence, ABSENCE_REASONS[absence])

/**
 * Returns the status of each key, in the order of the ids. Keys that were never enrolled cost one query
 * together.
 */
export async function keyStatusesOf(tx: Transaction, keyIds: string[]): Promise<DeviceKeyStatus[]> {
  const known = await tx.find(
    deviceKeys,
    ['key_id'],
    Array.from(new Set(keyIds), (id) => [id]),
  )
  const rows = await tx.find(
    devices,
    ['key_id'],
    known.map(({ key_id }) => [key_id]),
  )
  const subjects = await readByKeys(
    tx,
    rows.map(({ subject }) => subject),
  )
  // An erasure deletes a person's devices. If their rows are still there, a merge has just moved them.
  const orphans = rows.filter(({ subject }) => !subjects.has(subject))
  const again = await tx.find(
    devices,
    ['key_id'],
    orphans.map(({ key_id }) => [key_id]),
  )
  const isMoved = ({ key_id, subject }: DeviceRow): boolean =>
    orphans.some((row) => row.key_id === key_id && row.subject !== subject)
  if (again.some(isMoved)) return keyStatusesOf(tx, keyIds)
  const endings = new Map(known.map(({ key_id, ended_as }) => [key_id, ended_as as AbsenceReason | null]))
  const byKey = new Map(rows.map((row) => [row.key_id, row]))
  return keyIds.map((id) => {
    if (!endings.has(id)) return { absence: 'unknown_key' }
    const [row, ending] = [byKey.get(id), endings.get(id)]
    const subject = row && subjects.get(row.subject)
    if (!row || !subject) return { absence: ending ?? 'erased' }
    return ending
      ? { absence: ending, device: { row, subject } }
      : { absence: undefined, device: { row, subject } }
  })
}

/**
 * Looks up device keys in groups, and answers in the order of the requests. Nothing is cached, so a
 * revocation takes effect on every replica at once.
 */
export class DeviceDirectory {
  readonly #waiting: (PromiseWithResolvers<DeviceKeyStatus> & { keyId: string })[] = []
  #isDraining = false

  constructor(private readonly init: { database: Database; clock: Clock }) {}

  find(key: PublicKey): Promise<DeviceKeyStatus> {
    if (this.#waiting.length >= MAX_WAITING)
      return Promise.reject(new PulseError('busy', 'central is overloaded; try again shortly', 'unknown'))
    const lookup = { ...Promise.withResolvers<DeviceKeyStatus>(), keyId: keyIdOf(key) }
    this.#waiting.push(lookup)
    if (!this.#isDraining) void this.#drain()
    return lookup.promise
  }

  /**
   * Records when a device was last seen, at most once an hour, so that a busy device does not cause a write
   * with each call.
   */
  async noteSeen(row: DeviceRow): Promise<void> {
    const seen_at = this.init.clock()
    if (seen_at - row.seen_at < HOUR) return
    await this.init.database.transaction((tx) =>
      tx.on(devices).updateTable('devices').set({ seen_at }).where('key_id', '=', row.key_id).execute(),
    )
  }

  async #drain(): Promise<void> {
    this.#isDraining = true
    for (await setImmediate(); this.#waiting.length > 0; ) {
      const group = this.#waiting.splice(0, PAGE_ROWS)
      const keyIds = group.map(({ keyId }) => keyId)
      const statuses = await this.init.database.lookUp((tx) => keyStatusesOf(tx, keyIds)).catch(() => [])
      for (const [index, { resolve, reject }] of group.entries()) {
        const status = statuses[index]
        if (status) resolve(status)
        else reject(new PulseError('unavailable', 'central cannot read its database', 'unknown'))
      }
    }
    this.#isDraining = false
  }
}
