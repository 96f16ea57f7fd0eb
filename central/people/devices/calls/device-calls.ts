import { provesRekey } from '../../../../protocols/devices/rekey.ts'
import { PulseError } from '../../../../protocols/errors.ts'
import type { Core } from '../../../core.ts'
import { transactionWithFeatures } from '../../../events/features/read-ahead.ts'
import type { Transaction } from '../../../storage/db/database.ts'
import { absent, type DeviceDirectory } from '../directory.ts'
import { endKeys, type KeyEndingContext } from '../endings.ts'
import { enrolDevice, lockDevice, rekeyDevice } from '../enrolment.ts'
import type { DeviceRow } from '../tables.ts'
import { saveTenants } from '../tenants.ts'
import type { VerifiedPairing } from './backends.ts'
import { type CallContext, type CallHandlers, type EmptyResult, lockPerson } from './caller.ts'
import { personStateOf } from './state.ts'

/**
 * Returns the error for enrolling an erased person. A device drops its grants when it receives `erased`, so
 * it gets another code when the only trouble is a pairing token older than the grant.
 */
function erasedPersonError({
  issued_at,
  granted_at = -Infinity,
}: {
  issued_at: number
  granted_at?: number
}) {
  return granted_at > issued_at
    ? new PulseError(
        'pairing_expired',
        'the pairing token is older than the grant; ask the backend for a new one',
      )
    : new PulseError(
        'erased',
        'the person was erased; enrol again with a new token once they have granted anew',
      )
}

/** The calls with which a device enrols, replaces its key and signs out. */
export function deviceCalls(
  core: Core,
  directory: DeviceDirectory,
): CallHandlers<'enrol' | 'rekey' | 'sign_out'> {
  const { database, journal, config, clock } = core
  const identities = core.identity.devices
  const endingContext = (): KeyEndingContext => ({ identities, journal, now: clock() })

  const changeDevice = (
    { device }: CallContext,
    work: (tx: Transaction, row: DeviceRow) => Promise<unknown>,
  ): Promise<EmptyResult> =>
    database.transaction(async (tx) => {
      const { device_id, key_id } = device as DeviceRow
      const { row } = (await lockDevice(tx, device_id)) ?? {}
      if (row?.key_id !== key_id)
        throw new PulseError('changed', 'the device changed just now; call again', 'unknown')
      await work(tx, row)
      return {}
    })

  return {
    async enrol({ granted_at }, { key, pairing }) {
      const { identity, tenant, issued_at, service } = pairing as VerifiedPairing
      // The key is checked again under the lock. This first check keeps an ended key from enrolling its
      // person in identity mapping.
      const { absence } = await directory.find(key)
      if (absence && absence !== 'unknown_key') throw absent(absence)
      const times = {
        issued_at: Date.parse(issued_at),
        granted_at: granted_at ? Date.parse(granted_at) : undefined,
      }
      const pseudonym = await identities.enrol({ identity, ...times })
      if (!pseudonym) throw erasedPersonError(times)
      const bundle = await core.realBundle()
      return transactionWithFeatures(core, async (tx) => {
        const subject = await lockPerson(tx, pseudonym)
        const state = await personStateOf(tx, subject, { pseudonym, bundle }, core)
        const { device_id } = await enrolDevice(tx, subject, pseudonym, key, {
          ...endingContext(),
          cap: config.devices.max_per_person,
          service,
        })
        if (tenant) await saveTenants(tx, new Map([[subject.key, tenant]]))
        return { device_id, state }
      })
    },
    async rekey({ new_key, proof }, caller) {
      if (!provesRekey(caller.key, new_key, proof))
        throw new PulseError('bad_signature', "the proof is not the new key's signature of the old key")
      return changeDevice(caller, (tx, row) => rekeyDevice(tx, row, new_key, endingContext()))
    },
    sign_out: (_params, caller) =>
      changeDevice(caller, (tx, row) => endKeys(tx, [row], 'signed_out', endingContext())),
  }
}
