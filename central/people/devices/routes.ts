import { setImmediate } from 'node:timers/promises'
import { serve } from '../../../daemon/admin/serve.ts'
import type { Api } from '../../../daemon/http/server.ts'
import type { Problem } from '../../../daemon/role.ts'
import {
  type DeviceInfo,
  LIST_DEVICES,
  REKEY_DEVICE,
  REVOKE_DEVICE,
  REVOKE_ENROLLED_DEVICES,
} from '../../../protocols/admin/devices.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { type Clock, instant } from '../../../protocols/time.ts'
import { appendRecords, metaEntry } from '../../audit/log.ts'
import { requireRecording } from '../../audit/recording.ts'
import type { Database, Transaction } from '../../storage/db/database.ts'
import type { IdentityClient } from '../identity/callers.ts'
import { lockSubjects, REAL } from '../subjects/subjects.ts'
import type { KeyEndingContext } from './endings.ts'
import { devicesOf, lockDevice, lockEnrolledBy, rekeyDevice, revokeDevices } from './enrolment.ts'
import type { DeviceRow } from './tables.ts'

const describe = ({ device_id, key_id, enrolled_by, enrolled_at, seen_at }: DeviceRow): DeviceInfo => ({
  device_id,
  key_id,
  enrolled_by,
  enrolled_at: instant(enrolled_at),
  seen_at: instant(seen_at),
})

interface RoutesInit extends Omit<KeyEndingContext, 'now'> {
  identities: IdentityClient<'devices'>
  database: Database
  blocker(): Problem | undefined
  clock: Clock
}

export function deviceRoutes(admin: Api, init: RoutesInit): void {
  const { database, identities, clock } = init

  const change = (
    kind: string,
    deviceId: string,
    actor: string,
    work: (tx: Transaction, row: DeviceRow, registrar: KeyEndingContext) => Promise<DeviceRow>,
  ): Promise<DeviceInfo> =>
    database.transaction(async (tx) => {
      const device = await lockDevice(tx, deviceId)
      if (!device)
        throw new PulseError('not_found', `${deviceId} is not an enrolled device; see pulse device list`)
      const now = clock()
      const row = await work(tx, device.row, { ...init, now })
      await appendRecords(tx, [
        metaEntry(kind, now, { device_id: deviceId, subject_id: device.subject.id, actor }),
      ])
      return describe(row)
    })

  serve(admin, LIST_DEVICES, async ({ body, actor }) => {
    requireRecording(init)
    const [person] = await identities.find([body.identity], 'admin')
    return database.transaction(async (tx) => {
      const [subjects = []] = person
        ? (await lockSubjects(tx, new Map([[person.subject_id, []]]))).values()
        : []
      const subject = subjects.find(({ sandbox }) => sandbox === REAL)
      if (!subject) throw new PulseError('not_found', 'central holds nothing about anyone of that identity')
      const rows = await devicesOf(tx, subject)
      await appendRecords(tx, [
        metaEntry('devices_listed', clock(), { subject_id: subject.id, actor: actor.name }),
      ])
      return { devices: rows.map(describe) }
    })
  })
  serve(admin, REVOKE_DEVICE, ({ body, actor }) => {
    requireRecording(init)
    return change('device_revoked', body.device_id, actor.name, async (tx, row, registrar) => {
      await revokeDevices(tx, [row.device_id], registrar)
      return row
    })
  })
  serve(admin, REVOKE_ENROLLED_DEVICES, async ({ body, actor }) => {
    requireRecording(init)
    const since = body.since ? Date.parse(body.since) : 0
    let revoked = 0
    for (let after: string | undefined = ''; after !== undefined; await setImmediate()) {
      const start: string = after
      after = await database.transaction(async (tx) => {
        const { deviceIds, next } = await lockEnrolledBy(tx, body.service_key, since, start)
        const [now, count] = [clock(), deviceIds.length]
        // A command that finds no device at all is still recorded, once.
        if (count === 0 && (next !== undefined || revoked > 0)) return next
        await revokeDevices(tx, deviceIds, { ...init, now })
        await appendRecords(tx, [metaEntry('devices_revoked', now, { ...body, count, actor: actor.name })])
        revoked += count
        return next
      })
    }
    return { revoked }
  })
  serve(admin, REKEY_DEVICE, ({ body, actor }) => {
    requireRecording(init)
    // Whoever holds the new key can export and erase the person, so the token must be able to do so itself.
    if (!actor.roles.includes('compliance') || !actor.roles.includes('erase'))
      throw new PulseError('forbidden', 'a new key needs the roles support, compliance and erase together')
    return change('device_rekeyed', body.device_id, actor.name, (tx, row, registrar) =>
      rekeyDevice(tx, row, body.new_key, registrar),
    )
  })
}
