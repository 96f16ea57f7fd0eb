import { sql } from 'kysely'
import { ActionTarget } from '../../../contracts/actions/read.ts'
import type { Transaction } from '../../storage/db/database.ts'
import { SPAN_ROWS } from '../../storage/db/spans.ts'
import { cohortMessageOf } from '../cohort-members.ts'
import { type ActionState, type OutboxRow, outbox } from '../outbox.ts'
import { cohortsOf, type TargetConfig, type Targets } from './config.ts'

/**
 * Names the queue of one type of action. The outbox is indexed by queue, so a long queue never slows a search
 * of another.
 */
export type QueueKey = Pick<OutboxRow, 'target' | 'action_type'>

export type Head = Pick<OutboxRow, 'decision_id' | 'due_at'>

/** Returns the name of the configured target that a queue goes to. */
export function targetNameOf(targets: Targets, { target, action_type }: QueueKey): string | undefined {
  const cohort = cohortMessageOf(action_type)?.cohort
  const listing = Object.entries(targets).find(([, config]) =>
    cohort ? cohortsOf(config)?.includes(cohort) : config.actions?.includes(action_type),
  )
  const named = targets[target]
  const takesRest = named && !named.actions && !cohortsOf(named) && (!cohort || named.type === 'webhook')
  return listing?.[0] ?? (takesRest ? target : undefined)
}

/** Whether a target leaves the app's actions for devices to fetch, when the person has a device. */
export const yieldsToDevices = (config: TargetConfig): boolean =>
  config.type === 'webhook' && config.only_without_device

/**
 * Whether devices fetch a queue's actions. They fetch the app's actions, unless the config sends all of those
 * elsewhere.
 */
export function isPulled(targets: Targets, queue: QueueKey): boolean {
  const config = targets[targetNameOf(targets, queue) ?? '']
  return queue.target === 'app' && (!config || yieldsToDevices(config))
}

const HAS_NO_DEVICE = sql<boolean>`not exists (select 1 from devices where devices.subject = outbox.subject and ended_at is null)`

const among = (tx: Transaction, state: ActionState, target: string) =>
  tx.on(outbox).selectFrom('outbox').where('state', '=', state).where('target', '=', target)

/**
 * Returns the queues that hold an action in a state. It skips along the index, because DISTINCT would read
 * every row.
 */
export async function queuesIn(tx: Transaction, state: ActionState): Promise<QueueKey[]> {
  const queues: QueueKey[] = []
  for (const target of ActionTarget.options) {
    const after = (name: string): Promise<QueueKey | undefined> =>
      among(tx, state, target)
        .select(['target', 'action_type'])
        .where('action_type', '>', name)
        .orderBy('action_type')
        .limit(1)
        .executeTakeFirst()
    for (let queue = await after(''); queue; queue = await after(queue.action_type)) queues.push(queue)
  }
  return queues
}

/** Returns the earliest actions in the given queues that are due by a time. */
export async function firstDueIn(
  tx: Transaction,
  state: ActionState,
  queues: QueueKey[],
  limit: number,
  dueBy: number,
  withoutDevice?: { dueFrom: number },
): Promise<Head[]> {
  const heads: Head[] = []
  for (const { target, action_type } of queues) {
    let due = among(tx, state, target).where('action_type', '=', action_type).where('due_at', '<=', dueBy)
    if (withoutDevice && target === 'app')
      due = due.where('due_at', '>=', withoutDevice.dueFrom).where(HAS_NO_DEVICE)
    heads.push(...(await due.select(['decision_id', 'due_at']).orderBy('due_at').limit(limit).execute()))
  }
  return heads.sort((a, b) => a.due_at - b.due_at).slice(0, limit)
}

/** Returns the due time up to which none of the queues has much more than a span of pending actions since `dueFrom`. */
export async function endOfSpanIn(tx: Transaction, queues: QueueKey[], dueFrom: number): Promise<number> {
  let end = Infinity
  for (const { target, action_type } of queues) {
    const due = among(tx, 'pending', target)
      .where('action_type', '=', action_type)
      .where('due_at', '>=', dueFrom)
    const last = await due.select('due_at').orderBy('due_at').limit(1).offset(SPAN_ROWS).executeTakeFirst()
    end = Math.min(end, last?.due_at ?? end)
  }
  return end
}
