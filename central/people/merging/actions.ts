import { ActionHistory } from '../../../contracts/actions/history.ts'
import type { Id } from '../../../protocols/canonical.ts'
import {
  actionHistory,
  actionKeys,
  type OutboxRow,
  outbox,
  usedKeys,
  WITHDRAWN_BY_MERGE,
  withdrawActions,
} from '../../actions/outbox.ts'
import type { RetentionPolicy } from '../../events/retention/policy.ts'
import type { Transaction } from '../../storage/db/database.ts'

interface Keys {
  /** The idempotency keys that the merged subject has used, and those of them that the person has used too. */
  own: { action_type: string; key: string }[]
  shared: { action_type: string; key: string }[]
}

/**
 * Returns the waiting actions that would not have been decided had the two been one person: those whose idempotency
 * key the person has used, and those beyond one of their rate limits.
 */
async function surplusAmong(
  waiting: OutboxRow[],
  { own, shared }: Keys,
  historyBefore: (time: number) => ActionHistory,
  policy: RetentionPolicy | undefined,
): Promise<OutboxRow[]> {
  const surplus: OutboxRow[] = []
  const histories = new Map<number, ActionHistory>()
  for (const row of waiting.sort((a, b) => a.created_at - b.created_at)) {
    const action = (await policy?.bundles.bundleNamed(row.contract_id as Id))?.actions.get(row.action_type)
    const { decision_id, created_at: now } = row
    const [type, params] = [action?.storedName ?? row.action_type, JSON.parse(row.params)]
    const key = action?.idempotencyKey({ subject_id: '', decision_id, params, now })
    // A key may depend on a time zone that is no longer known. Any shared key of the action then counts.
    const isKnown = own.some((each) => each.action_type === type && each.key === key)
    const isRepeat = shared.some((each) => each.action_type === type && (!isKnown || each.key === key))
    const history = histories.get(now) ?? historyBefore(now)
    histories.set(now, history)
    if (isRepeat || (action && history.isRateLimited(action, params, now))) surplus.push(row)
    else if (action) history.record(row.rule_id, action, params, now)
  }
  return surplus
}

/** Gives the person the merged subject's idempotency keys, rate limits and waiting actions. Both must be locked. */
export async function moveActions(
  tx: Transaction,
  from: number,
  into: number,
  policy: RetentionPolicy | undefined,
): Promise<void> {
  const stored = await tx.find(actionHistory, ['subject'], [[from], [into]])
  const historyOf = (key: number) => new ActionHistory(stored.find(({ subject }) => subject === key)?.history)
  const own = (await tx.find(actionKeys, ['subject'], [[from]])).map((row) => ({ ...row, subject: into }))
  const shared = await usedKeys(tx, own)
  await tx.insert(actionKeys, own, 'keep')
  await tx.remove(actionKeys, ['subject'], [[from]])
  const historyBefore = (time: number) => historyOf(into).absorb(historyOf(from), time)
  const history = historyBefore(Infinity)
  const emptied = { subject: from, history: new ActionHistory(undefined).serialise() }
  await tx.insert(actionHistory, [{ subject: into, history: history.serialise() }, emptied], 'replace')

  const rows = (await tx.find(outbox, ['subject'], [[from]])).map((row) => ({ ...row, subject: into }))
  const open = rows.filter(({ state }) => state !== 'withdrawn')
  const surplus = await surplusAmong(open, { own, shared }, historyBefore, policy)
  for (const row of open) {
    // The key is no longer this action's alone, so cancelling the action must not free it.
    if (surplus.includes(row)) Object.assign(row, { last_error: WITHDRAWN_BY_MERGE, unspent_key: null })
    // The target would get another idempotency key now, and could not tell that it has paid already.
    else if (row.binds_identity && row.attempts > 0)
      Object.assign(row, { state: 'dead', claim: null, last_error: 'merged_after_attempt' })
  }
  await tx.insert(outbox, rows, 'replace')
  await withdrawActions(
    tx,
    surplus.map(({ decision_id }) => [decision_id]),
  )
}
