import { signAction } from '../../protocols/devices/action.ts'
import type { ParsedParams, Result } from '../../protocols/devices/operations.ts'
import { SECOND } from '../../protocols/time.ts'
import { controlsMark } from '../assignments/allotments.ts'
import type { Core } from '../core.ts'
import type { Transaction } from '../db/database.ts'
import { devices } from '../devices/tables.ts'
import { authorityOf, maySend } from '../dispatch/preflight.ts'
import type { Pseudonym } from '../identity/names.ts'
import { actionKeyOf } from '../ingest/intake.ts'
import { readByKeys } from '../subjects/subjects.ts'
import { type Caller, lockCaller } from './caller.ts'
import type { AppOutbox } from './outbox.ts'
import { followsEvents, pausedRules, stateOf } from './state.ts'
import { type Seat, WaitingRoom } from './waiting.ts'

/** Answers `pending`: it looks, and while there is no news waits to be rung and looks again. */
export class Polls {
  readonly room: WaitingRoom

  constructor(
    private readonly core: Core,
    private readonly outbox: AppOutbox,
  ) {
    this.room = new WaitingRoom(core, (tx, subjects) => this.#marks(tx, subjects))
  }

  async answer(params: ParsedParams<'pending'>, caller: Caller): Promise<Result<'pending'>> {
    const { signal } = caller
    const deadline = performance.now() + params.wait_seconds * SECOND
    const pseudonym = await caller.pseudonym()
    if (params.wait_seconds === 0) return this.#look(caller, pseudonym, params)
    return this.room.withSeat(pseudonym.subject_id, signal, async (seat) => {
      for (;;) {
        const news = await this.#look(caller, pseudonym, params, seat)
        if (news.state || news.actions.length + news.withdrawn.length > 0) return news
        const wasRung = !this.room.isClosed && (await seat.wait(deadline - performance.now()))
        if (!wasRung || signal.aborted || this.room.isClosed) return news
      }
    })
  }

  async #look(
    caller: Caller,
    pseudonym: Pseudonym,
    { known, state_tag }: ParsedParams<'pending'>,
    seat?: Seat,
  ): Promise<Result<'pending'>> {
    const { core, outbox } = this
    const key = actionKeyOf(core.keys)
    const [bundle, authority] = [await core.realBundle(), await authorityOf(core)]
    const { actions, withdrawn, state } = await core.database.transaction(async (tx) => {
      const subject = await lockCaller(tx, caller, pseudonym)
      // The mark comes first, so that whatever changes during the look rings again.
      seat?.note(subject.key, (await this.#marks(tx, [subject.key])).get(subject.key), followsEvents(bundle))
      const state = await stateOf(tx, subject, { pseudonym, bundle }, core)
      return { state, ...(await outbox.fetch(tx, subject, known, maySend(core) ? authority : undefined)) }
    })
    return {
      actions: actions.map((action) => signAction(key, action)),
      withdrawn,
      state: state.tag === state_tag ? undefined : state,
    }
  }

  async #marks(tx: Transaction, keys: number[]): Promise<Map<number, string>> {
    const { core, outbox } = this
    const bundle = await core.realBundle()
    const everyones = JSON.stringify([
      await pausedRules(tx),
      await controlsMark(tx, bundle),
      bundle?.id,
      maySend(core),
    ])
    const marks = new Map<number, string>()
    for (const [key, { id, consent }] of await readByKeys(tx, keys))
      marks.set(key, everyones + id + consent.serialise())
    const add = (subject: number, text: string): unknown =>
      marks.set(subject, `${marks.get(subject)} ${text}`)
    for (const { subject, decision_id } of await outbox.due(tx, keys, core.clock())) add(subject, decision_id)
    const enrolled = await tx.find(
      devices,
      ['subject'],
      keys.map((key) => [key]),
      { columns: ['subject', 'key_id', 'ended_at'] },
    )
    for (const { subject, key_id, ended_at } of enrolled.sort((a, b) => (a.key_id < b.key_id ? -1 : 1)))
      if (ended_at === null) add(subject, key_id)
    return marks
  }
}
