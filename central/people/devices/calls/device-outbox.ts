import type { Bundle } from '../../../../contracts/bundle.ts'
import type { Id } from '../../../../protocols/canonical.ts'
import type { UnsignedAction } from '../../../../protocols/devices/action.ts'
import type { ActionAck } from '../../../../protocols/devices/operations.ts'
import type { Downtime } from '../../../../protocols/downtime.ts'
import { DAY, HOUR, instant } from '../../../../protocols/time.ts'
import { changeActions, type LockedAction, type OutboxChanges } from '../../../actions/dispatch/changes.ts'
import { type BundlesInForce, lacksApproval, reasonNotToSend } from '../../../actions/dispatch/preflight.ts'
import { printableProfiles, profileNamesOf } from '../../../actions/dispatch/profiles.ts'
import { isPulled, queuesIn } from '../../../actions/dispatch/queues.ts'
import { prepareTemplate } from '../../../actions/dispatch/render.ts'
import { type OutboxRow, outbox } from '../../../actions/outbox.ts'
import type { Core } from '../../../core.ts'
import { featuresAt } from '../../../events/features/store.ts'
import { PAGE_ROWS, type Transaction } from '../../../storage/db/database.ts'
import { spanAfter, unindexed } from '../../../storage/db/spans.ts'
import type { Subject } from '../../subjects/subjects.ts'

const MAX_ACTIONS_IN_REPLY = 50
/** A device may have shown an action in time, and come online only later to say so. */
const ACK_GRACE = DAY

type Times = Pick<OutboxRow, 'expires_at' | 'ready_at'>
type Sources = Pick<
  Core,
  'config' | 'database' | 'peer' | 'bundleNamed' | 'channels' | 'outages' | 'identity' | 'clock'
>

export interface FetchedActions {
  actions: UnsignedAction[]
  withdrawn: string[]
}

/**
 * The part of the outbox that devices fetch from. An action's `attempts` is 1 once any device has been given
 * it.
 */
export class DeviceOutbox {
  readonly #maxAge: number

  constructor(private readonly init: Sources) {
    this.#maxAge = Math.ceil(init.config.devices.action_max_age_hours * HOUR)
  }

  /** Returns the actions that may now go to these subjects' devices, oldest first. */
  async due(
    tx: Transaction,
    subjects: number[],
    now: number,
  ): Promise<Pick<OutboxRow, 'decision_id' | 'subject'>[]> {
    const rows = await tx.find(
      outbox,
      ['subject'],
      subjects.map((subject) => [subject]),
      {
        columns: [
          'decision_id',
          'subject',
          'target',
          'action_type',
          'state',
          'due_at',
          'ready_at',
          'expires_at',
        ],
      },
    )
    const downtime = this.#downtime(now)
    return rows
      .filter((row) => row.state === 'pending' && isPulled(this.init.config.targets, row))
      .filter((row) => row.due_at <= now && now < this.#expiryOf(row, downtime))
      .sort((a, b) => a.due_at - b.due_at || (a.decision_id < b.decision_id ? -1 : 1))
  }

  /**
   * Checks and returns the actions that a locked subject's device does not have yet. Without the bundles in
   * force, as during a halt, it returns none.
   */
  async fetch(
    tx: Transaction,
    subject: Subject,
    known: string[],
    inForce: BundlesInForce | undefined,
  ): Promise<FetchedActions> {
    const now = this.init.clock()
    const due = (await this.due(tx, [subject.key], now)).map(({ decision_id }) => decision_id)
    const live = new Set(due)
    const actions = new Map<string, UnsignedAction>()
    if (inForce && due.length > 0) {
      const fresh = due.filter((id) => !known.includes(id)).slice(0, MAX_ACTIONS_IN_REPLY)
      const render = await this.#loadRenderer(tx, subject, fresh, inForce)
      await changeActions(tx, [...fresh, ...known.filter((id) => live.has(id))], now, (locked, changes) => {
        const { decision_id, attempts } = locked.row
        if (!this.#passesChecks(locked, inForce, changes)) return void live.delete(decision_id)
        const action = fresh.includes(decision_id) && render(locked, changes)
        if (!action) return
        actions.set(decision_id, action)
        if (attempts === 0) changes.update(locked, { attempts: 1, unspent_key: null })
      })
    }
    return {
      actions: due.flatMap((id) => actions.get(id) ?? []),
      withdrawn: known.filter((id) => !live.has(id)),
    }
  }

  /**
   * Records a device's acknowledgement. The first one that is not `deferred` ends the action for all of the
   * person's devices.
   */
  async acknowledge(
    tx: Transaction,
    subject: Subject,
    ack: ActionAck,
    reporter: object,
    signed?: string,
  ): Promise<boolean> {
    const { decision_id, status, reason = null, completed_at } = ack
    const [owner] = await tx.find(outbox, ['decision_id'], [[decision_id]], { columns: ['subject'] })
    if (owner?.subject !== subject.key) return false
    let isRecorded = false
    await changeActions(tx, [decision_id], this.init.clock(), (locked, changes) => {
      const { row } = locked
      if (row.attempts === 0 || row.state === 'dead' || !isPulled(this.init.config.targets, row)) return
      isRecorded = true
      if (status !== 'deferred') changes.close(locked, status, reason, { completed_at, ...reporter }, signed)
      else if (row.last_error !== status) {
        changes.record(locked, 'action_deferred', { reason, completed_at, ...reporter })
        changes.update(locked, { last_error: status })
      }
    })
    return isRecorded
  }

  /**
   * Expires a page of the actions that no device fetched or acknowledged in time. It looks at those that follow
   * the decision `after`, and returns where to go on, if the outbox has more.
   */
  async expire(tx: Transaction, after: string): Promise<string | undefined> {
    const { config, clock } = this.init
    const now = clock()
    const queues = (await queuesIn(tx, 'pending')).filter((queue) => isPulled(config.targets, queue))
    if (queues.length === 0) return undefined
    const downtime = this.#downtime(now)
    const span = await spanAfter(tx, outbox, 'decision_id', after)
    const rows = await tx
      .on(outbox)
      .selectFrom('outbox')
      .select('decision_id')
      .where(span.holds)
      .where(unindexed('state'), '=', 'pending')
      .where(unindexed('target'), '=', 'app')
      .where(
        unindexed('action_type'),
        'in',
        queues.map(({ action_type }) => action_type),
      )
      .where((is) => {
        const expiredFor = (grace: number) =>
          is.or([
            is('expires_at', '<=', downtime.startOfLast(grace)),
            is('ready_at', '<=', downtime.startOfLast(this.#maxAge + grace)),
          ])
        return is.or([is.and([is('attempts', '=', 0), expiredFor(0)]), expiredFor(ACK_GRACE)])
      })
      .orderBy('decision_id')
      .limit(PAGE_ROWS)
      .execute()
    const ids = rows.map(({ decision_id }) => decision_id)
    await changeActions(tx, ids, now, (locked, changes) => {
      if (locked.row.state === 'pending' && this.#expiryOf(locked.row, downtime) <= now)
        changes.end(locked, 'expired', locked.row.attempts > 0 ? 'no_ack' : 'not_fetched')
    })
    return ids[PAGE_ROWS - 1] ?? span.end
  }

  #downtime(now: number): Downtime {
    return this.init.outages.downtime(this.init.channels, now)
  }

  /**
   * Returns when an action expires. Its own `expires_at` is a fixed time, while its maximum age leaves out
   * the time in which no device could fetch it.
   */
  #expiryOf({ expires_at, ready_at }: Times, downtime: Downtime): number {
    return Math.min(expires_at ?? Infinity, ready_at + this.#maxAge + downtime.since(ready_at))
  }

  /** Runs the checks that come before any delivery, and returns whether the action passed them. */
  #passesChecks(locked: LockedAction, inForce: BundlesInForce, changes: OutboxChanges): boolean {
    const reason = reasonNotToSend(locked, inForce, Infinity, changes.now)
    if (reason) changes.end(locked, ...reason)
    else if (lacksApproval(locked, inForce)) changes.update(locked, { state: 'awaiting_approval' })
    else return true
    return false
  }

  /**
   * Loads what the actions' templates need, and returns a function that renders one action. That function
   * ends an action whose template cannot be rendered.
   */
  async #loadRenderer(
    tx: Transaction,
    subject: Subject,
    ids: string[],
    { bundles: inForce }: BundlesInForce,
  ) {
    const { peer, bundleNamed, identity, clock } = this.init
    const [layer] = inForce
    const tuples = ids.map((id) => [id])
    const bundles = new Map<string, Bundle | undefined>()
    const rows = await tx.find(outbox, ['decision_id'], tuples, { columns: ['contract_id', 'params'] })
    for (const { contract_id } of rows) bundles.set(contract_id, await bundleNamed(contract_id as Id))
    const hasTemplates = [...bundles.values()].some((bundle) => bundle?.templates.size)
    const [snapshot] = hasTemplates && layer ? await featuresAt(tx, layer, [subject], clock()) : []
    const names = [...new Set(rows.flatMap((row) => profileNamesOf(row, bundles.get(row.contract_id))))]
    const [profile] = await printableProfiles(identity.dispatch, [{ subject, names }], inForce, 'in_app')
    const downtime = this.#downtime(clock())

    return (locked: LockedAction, changes: OutboxChanges): UnsignedAction | undefined => {
      const { row } = locked
      const template = prepareTemplate(
        locked,
        bundles.get(row.contract_id),
        'in_app',
        snapshot?.subject ?? {},
        profile,
      )
      const rendered = 'status' in template ? template : template.render()
      if ('status' in rendered && rendered.reason !== 'unknown_template') {
        if (rendered.status === 'rejected') changes.end(locked, 'rejected', rendered.reason)
        return undefined
      }
      return {
        type: 'action',
        version: 1,
        network: peer.ledger.network,
        subject_id: subject.id,
        decision_id: row.decision_id,
        action_type: row.action_type,
        issued_at: instant(row.created_at),
        expires_at: instant(this.#expiryOf(row, downtime)),
        parameters: JSON.parse(row.params),
        variant: row.variant,
        ...(!('status' in rendered) && { message: { ...rendered } }),
      }
    }
  }
}
