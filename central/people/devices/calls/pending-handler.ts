import { signAction } from '../../../../protocols/devices/action.ts'
import type { ParsedParams, Result } from '../../../../protocols/devices/operations.ts'
import { SECOND } from '../../../../protocols/time.ts'
import { bundlesInForceOf, maySend } from '../../../actions/dispatch/preflight.ts'
import type { Core } from '../../../core.ts'
import { controlsChangeToken } from '../../../decisions/experiments/assignments/device-assignments.ts'
import { transactionWithFeatures } from '../../../events/features/read-ahead.ts'
import { actionKeyOf } from '../../../events/ingest/batch-receiver.ts'
import type { Transaction } from '../../../storage/db/database.ts'
import type { Pseudonym } from '../../identity/identifiers.ts'
import { readByKeys } from '../../subjects/subjects.ts'
import { devices } from '../tables.ts'
import { type CallContext, lockCaller } from './caller.ts'
import type { DeviceOutbox } from './device-outbox.ts'
import { type LongPoll, LongPolls } from './long-polls.ts'
import { followsEvents, pausedRules, personStateOf } from './state.ts'

/**
 * Answers the `pending` call. It reads the person's actions and state, and while nothing is new it waits to
 * be woken and reads again.
 */
export class PendingHandler {
  readonly longPolls: LongPolls

  constructor(
    private readonly core: Core,
    private readonly outbox: DeviceOutbox,
  ) {
    this.longPolls = new LongPolls(core, (tx, subjects) => this.#changeTokens(tx, subjects))
  }

  async answer(params: ParsedParams<'pending'>, caller: CallContext): Promise<Result<'pending'>> {
    const { signal } = caller
    const deadline = performance.now() + params.wait_seconds * SECOND
    const pseudonym = await caller.pseudonym()
    if (params.wait_seconds === 0) return this.#read(caller, pseudonym, params)
    return this.longPolls.withPoll(pseudonym.subject_id, signal, async (poll) => {
      for (;;) {
        const result = await this.#read(caller, pseudonym, params, poll)
        if (result.state || result.actions.length + result.withdrawn.length > 0) return result
        const wasWoken = !this.longPolls.isClosed && (await poll.wait(deadline - performance.now()))
        if (!wasWoken || signal.aborted || this.longPolls.isClosed) return result
      }
    })
  }

  async #read(
    caller: CallContext,
    pseudonym: Pseudonym,
    { known, state_tag }: ParsedParams<'pending'>,
    poll?: LongPoll,
  ): Promise<Result<'pending'>> {
    const { core, outbox } = this
    const key = actionKeyOf(core.keys)
    const [bundle, inForce] = [await core.realBundle(), await bundlesInForceOf(core)]
    const { actions, withdrawn, state } = await transactionWithFeatures(core, async (tx) => {
      const subject = await lockCaller(tx, caller, pseudonym)
      // The change token is read first, so that any change during this read wakes the poll again.
      poll?.note(
        subject.key,
        (await this.#changeTokens(tx, [subject.key])).get(subject.key),
        followsEvents(bundle),
      )
      const state = await personStateOf(tx, subject, { pseudonym, bundle }, core)
      return { state, ...(await outbox.fetch(tx, subject, known, maySend(core) ? inForce : undefined)) }
    })
    return {
      actions: actions.map((action) => signAction(key, action)),
      withdrawn,
      state: state.tag === state_tag ? undefined : state,
    }
  }

  async #changeTokens(tx: Transaction, keys: number[]): Promise<Map<number, string>> {
    const { core, outbox } = this
    const bundle = await core.realBundle()
    const sharedPart = JSON.stringify([
      await pausedRules(tx),
      await controlsChangeToken(tx, bundle),
      bundle?.id,
      maySend(core),
    ])
    const tokens = new Map<number, string>()
    for (const [key, { id, consent }] of await readByKeys(tx, keys))
      tokens.set(key, sharedPart + id + consent.serialise())
    const add = (subject: number, text: string): unknown =>
      tokens.set(subject, `${tokens.get(subject)} ${text}`)
    for (const { subject, decision_id } of await outbox.due(tx, keys, core.clock())) add(subject, decision_id)
    const enrolled = await tx.find(
      devices,
      ['subject'],
      keys.map((key) => [key]),
      { columns: ['subject', 'key_id', 'ended_at'] },
    )
    for (const { subject, key_id, ended_at } of enrolled.sort((a, b) => (a.key_id < b.key_id ? -1 : 1)))
      if (ended_at === null) add(subject, key_id)
    return tokens
  }
}
