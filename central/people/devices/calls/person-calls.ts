import { idOf } from '../../../../protocols/canonical.ts'
import type { OperationName, Result } from '../../../../protocols/devices/operations.ts'
import { PulseError } from '../../../../protocols/errors.ts'
import { acceptsSubscription } from '../../../actions/dispatch/push/services.ts'
import { vapidPublicKey } from '../../../actions/dispatch/push/vapid.ts'
import type { Core } from '../../../core.ts'
import { recordReportedExposures } from '../../../decisions/experiments/assignments/device-assignments.ts'
import { transactionWithFeatures } from '../../../events/features/read-ahead.ts'
import type { Transaction } from '../../../storage/db/database.ts'
import type { PushSubscription } from '../../identity/contacts.ts'
import type { Pseudonym } from '../../identity/identifiers.ts'
import { exportForApp } from '../../rights/export.ts'
import type { Subject } from '../../subjects/subjects.ts'
import { type CallContext, type CallHandlers, type EmptyResult, lockCaller, nobody } from './caller.ts'
import type { DeviceOutbox } from './device-outbox.ts'
import { explainToPerson } from './explanation.ts'
import type { PendingHandler } from './pending-handler.ts'
import { personStateOf } from './state.ts'

const MAX_SIGNED_ACK = 2048

type Names = Extract<
  OperationName,
  'state' | 'pending' | 'ack' | 'expose' | 'export' | 'erase' | 'why' | `push_${string}`
>

/**
 * The calls that a device makes for its own person, and that a service makes for the person whom it names.
 */
export function personCalls(
  core: Core,
  outbox: DeviceOutbox,
  pendingHandler: PendingHandler,
): CallHandlers<Names> {
  const { config, clock } = core

  async function withSubject<T>(
    caller: CallContext,
    work: (tx: Transaction, subject: Subject, pseudonym: Pseudonym) => Promise<T>,
  ): Promise<T> {
    const pseudonym = await caller.pseudonym()
    return transactionWithFeatures(core, async (tx) =>
      work(tx, await lockCaller(tx, caller, pseudonym), pseudonym),
    )
  }

  /**
   * Sets or removes a push subscription. A device has one, which ends with the device. A service identifies
   * each by its endpoint.
   */
  async function setPush(
    caller: CallContext,
    endpoint: string,
    address: PushSubscription | null,
  ): Promise<EmptyResult> {
    const slot = caller.device?.device_id ?? idOf(endpoint)
    // This runs under the subject's lock, or a device that is being revoked could leave a subscription
    // behind.
    const [outcome] = await withSubject(caller, (_tx, { id: subject }) =>
      core.identity.devices.setContacts([{ subject, kind: 'push', slot, address, changed_at: clock() }]),
    )
    if (outcome === 'unknown') throw nobody()
    if (outcome === 'too_many')
      throw new PulseError(outcome, 'this person has too many subscriptions; remove one')
    if (outcome === 'outdated')
      throw new PulseError(
        outcome,
        'the subscription has a later change than this one; call again',
        'unknown',
      )
    return {}
  }

  return {
    async state(_params, caller) {
      const bundle = await core.realBundle()
      return withSubject(caller, (tx, subject, pseudonym) =>
        personStateOf(tx, subject, { pseudonym, bundle }, core),
      )
    },
    pending: (params, caller) => pendingHandler.answer(params, caller),
    async ack(ack, caller) {
      const signed_ack = caller.evidence()
      if (signed_ack && signed_ack.length > MAX_SIGNED_ACK)
        throw new PulseError(
          'too_large',
          'the signed acknowledgement is too large to be stored; send it without padding',
        )
      const reporter = { actor: caller.actor, device_id: caller.device?.device_id }
      const { recorded, id } = await withSubject(caller, async (tx, subject) => ({
        id: subject.id,
        recorded: await outbox.acknowledge(tx, subject, ack, reporter, signed_ack),
      }))
      if (recorded) pendingHandler.longPolls.wake(id)
      return { recorded }
    },
    async expose({ exposures }, caller) {
      const bundle = await core.bundleInForce()
      await withSubject(caller, (tx, subject) =>
        recordReportedExposures(tx, bundle, subject, exposures, clock()),
      )
      return {}
    },
    push_key: async () => ({ public_key: (await vapidPublicKey(core)) ?? null }),
    async push_subscribe(subscription, caller) {
      if (!acceptsSubscription(config.targets, subscription))
        throw new PulseError(
          'unknown_push_service',
          'the endpoint is not of a push service that central knows',
        )
      return setPush(caller, subscription.endpoint, subscription)
    },
    push_unsubscribe: ({ endpoint }, caller) => setPush(caller, endpoint, null),
    export: (_params, { person, actor }) => exportForApp(core, person, actor) as Promise<Result<'export'>>,
    async erase(_params, { person, actor }) {
      // A purge restarts every running question, so an app's request does not trigger it at once.
      const { erasure_id, erased_at } = await core.eraser.erase(person, actor, false)
      return { erasure_id, erased_at }
    },
    async why({ decision_id }, caller) {
      return explainToPerson(core, await withSubject(caller, async (_tx, { key }) => key), decision_id)
    },
  }
}
