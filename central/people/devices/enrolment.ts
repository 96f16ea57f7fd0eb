import { isUsableKey, type PublicKey } from '../../../protocols/crypto/keys.ts'
import { keyIdOf } from '../../../protocols/devices/consent-token.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { newRecordId } from '../../audit/log.ts'
import { PAGE_ROWS, type Transaction } from '../../storage/db/database.ts'
import { spanAfter, unindexed } from '../../storage/db/spans.ts'
import type { Pseudonym } from '../identity/identifiers.ts'
import { lockByKeys, type Subject } from '../subjects/subjects.ts'
import { absent, type Device, type DeviceKeyStatus, keyStatusesOf } from './directory.ts'
import { endKeys, type KeyEndingContext } from './endings.ts'
import { type DeviceRow, deviceKeys, devices } from './tables.ts'

// Every function here that changes a device needs its subject to be locked.

const inUse = (): PulseError =>
  new PulseError('key_in_use', 'this key has been enrolled before; make a new one')

/** Returns a subject's devices that have not ended, the most recently seen first. */
export async function devicesOf(tx: Transaction, { key }: Subject): Promise<DeviceRow[]> {
  const rows = await tx.find(devices, ['subject'], [[key]])
  return rows
    .filter(({ ended_at }) => ended_at === null)
    .sort((a, b) => b.seen_at - a.seen_at || b.enrolled_at - a.enrolled_at)
}

async function keyStatusOf(tx: Transaction, key: PublicKey): Promise<DeviceKeyStatus> {
  if (!isUsableKey(key)) throw new PulseError('malformed', `${key} is not a valid Ed25519 key`)
  return (await keyStatusesOf(tx, [keyIdOf(key)]))[0] as DeviceKeyStatus
}

/**
 * Stores a new key. If two people enrol the same key at once, the second fails on the table's primary key.
 */
async function add(tx: Transaction, row: DeviceRow): Promise<DeviceRow> {
  await tx.insert(deviceKeys, [{ key_id: row.key_id, ended_as: null }])
  await tx.insert(devices, [row])
  return row
}

/**
 * Enrols a device. Enrolling it again changes nothing. At the limit of devices, the one that was seen longest
 * ago is signed out, because browsers lose their keys silently and a refusal would in time lock the person
 * out.
 */
export async function enrolDevice(
  tx: Transaction,
  subject: Subject,
  { handle, generation }: Pseudonym,
  key: PublicKey,
  context: KeyEndingContext & { cap: number; service: PublicKey },
): Promise<DeviceRow> {
  const { now, cap, service } = context
  const { absence, device } = await keyStatusOf(tx, key)
  if (!absence && device.subject.key === subject.key) return device.row
  if (absence !== 'unknown_key') throw absence ? absent(absence) : inUse()
  await endKeys(tx, (await devicesOf(tx, subject)).slice(cap - 1), 'signed_out', context)
  const times = { enrolled_at: now, seen_at: now, ended_at: null }
  return add(tx, {
    key_id: keyIdOf(key),
    device_id: newRecordId(now),
    subject: subject.key,
    handle,
    generation,
    enrolled_by: service,
    ...times,
  })
}

export async function rekeyDevice(
  tx: Transaction,
  row: DeviceRow,
  newKey: PublicKey,
  context: KeyEndingContext,
): Promise<DeviceRow> {
  if ((await keyStatusOf(tx, newKey)).absence !== 'unknown_key') throw inUse()
  await endKeys(tx, [row], 'key_replaced', context)
  return add(tx, { ...row, key_id: keyIdOf(newKey) })
}

/** Revokes devices, including their earlier keys, which could otherwise still withdraw consent. */
export async function revokeDevices(
  tx: Transaction,
  deviceIds: string[],
  context: KeyEndingContext,
): Promise<void> {
  const tuples = [...new Set(deviceIds)].map((id) => [id])
  await endKeys(tx, await tx.find(devices, ['device_id'], tuples), 'device_revoked', context)
}

/**
 * Locks and returns a page of the devices that a service key has enrolled since a time. `next` is the cursor
 * for the next page.
 */
export async function lockEnrolledBy(
  tx: Transaction,
  service: PublicKey,
  since: number,
  after: string,
): Promise<{ deviceIds: string[]; next: string | undefined }> {
  const span = await spanAfter(tx, devices, 'device_id', after)
  const page = await tx
    .on(devices)
    .selectFrom('devices')
    .select(['device_id', 'subject'])
    .where(span.holds)
    .where('enrolled_by', '=', service)
    .where('enrolled_at', '>=', since)
    .where(unindexed('ended_at'), 'is', null)
    .orderBy('device_id')
    .limit(PAGE_ROWS)
    .execute()
  await lockByKeys(
    tx,
    page.map(({ subject }) => subject),
  )
  return {
    deviceIds: page.map(({ device_id }) => device_id),
    next: page[PAGE_ROWS - 1]?.device_id ?? span.end,
  }
}

/** Locks the device's subject, and reads its current key's row under that lock. */
export async function lockDevice(tx: Transaction, deviceId: string): Promise<Device | undefined> {
  const current = async (): Promise<DeviceRow | undefined> =>
    (await tx.find(devices, ['device_id'], [[deviceId]])).find(({ ended_at }) => ended_at === null)
  const [subject] = (await lockByKeys(tx, [(await current())?.subject ?? []].flat())).values()
  const row = await current()
  return row && subject && { row, subject }
}
