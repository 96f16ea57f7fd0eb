import type { DeviceInfo } from '../../central/devices/routes.ts'
import { callAdmin } from '../admin-client.ts'
import { dateOrTime } from '../arguments.ts'
import type { AdminOptions } from '../options.ts'
import type { Action } from '../program.ts'
import { requireConsent } from '../prompts.ts'

export const list: Action<AdminOptions, [string]> = async (output, options, identity) => {
  const { devices } = await callAdmin<{ devices: DeviceInfo[] }>(options, '/api/devices/list', { identity })
  for (const each of devices)
    output.result(each, `${each.device_id}  enrolled ${each.enrolled_at}  seen ${each.seen_at}`)
  if (devices.length === 0) output.note('This person has no enrolled device.')
}

export const revoke: Action<AdminOptions, [string]> = async (output, options, device_id) => {
  const device = await callAdmin<DeviceInfo>(options, '/api/devices/revoke', { device_id })
  output.result(device, `Revoked ${device_id}.`)
}

type SweepOptions = AdminOptions & { since?: string; yes?: boolean }

export const revokeEnrolled: Action<SweepOptions, [string]> = async (output, options, service_key) => {
  const since = dateOrTime(options.since, '--since')
  await requireConsent(
    `Revoke every device that this key enrolled${since ? ` since ${since}` : ''}?`,
    options.yes,
  )
  const done = await callAdmin<{ revoked: number }>(options, '/api/devices/revoke-enrolled', {
    service_key,
    since,
  })
  output.result(done, `Devices revoked: ${done.revoked}.`)
}

export const rekey: Action<AdminOptions, [string, string]> = async (output, options, device_id, new_key) => {
  output.result(await callAdmin<DeviceInfo>(options, '/api/devices/rekey', { device_id, new_key }))
}
