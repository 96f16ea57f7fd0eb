import type { ItemResult, Outcome } from '../../../protocols/telemetry/receipt.ts'
import { issueDecisions, type SubjectTriggers } from '../../decisions/engine/issue.ts'
import { pausedRules } from '../../decisions/engine/pauses.ts'
import type { Decision } from '../../decisions/engine/plan.ts'
import type { Transaction } from '../../storage/db/database.ts'
import { type AfterEarlierGroups, applyItems, type GroupContext } from './apply-items.ts'
import { refused } from './contract-cache.ts'
import { expandGatewayItems } from './gateway/expand.ts'
import type { GroupResult, PreparedBatch, ValidItem } from './group.ts'
import { countRejections } from './rejections.ts'
import { StreamSequencer } from './streams.ts'
import type { ValidatedItem } from './validate.ts'

/** Stored results have no details, so a repeated batch gets them from the validation of its own items. */
function withDetails(results: ItemResult[], items: ValidatedItem[]): ItemResult[] {
  return results.map((result, index) => {
    const item = items[index]
    return item && 'result' in item && result.reason && item.result.reason === result.reason
      ? item.result
      : result
  })
}

/**
 * Picks the batches that are next in their streams. `answers` has, for each given batch, its outcome if that is
 * already known, or else the index in `due` of the batch whose results it gets.
 */
function sequence(
  batches: PreparedBatch[],
  streams: StreamSequencer,
): { due: PreparedBatch[]; answers: (Outcome | number)[] } {
  const due: PreparedBatch[] = []
  const answers = batches.map((batch): Outcome | number => {
    const { position, items, refusal } = batch
    const check = position && streams.check(position)
    if (check?.kind === 'repeat') return { status: 'processed', results: withDetails(check.results, items) }
    if (check?.kind === 'repeat_in_group') return check.index
    if (check?.kind === 'gap') return { status: 'resend', resend_from: check.next }
    if (check?.kind === 'superseded') return refused('superseded', 'the sender has moved past this batch')

    const index = due.push(batch) - 1
    if (refusal) return refusal
    if (position) streams.remember(position, index)
    return index
  })
  return { due, answers }
}

/** Writes a group of batches in one transaction. It locks the streams, then the subjects, then the audit head. */
export async function writeGroup(
  tx: Transaction,
  batches: PreparedBatch[],
  given: GroupContext,
): Promise<GroupResult> {
  const { bundle, channel, sandbox, now, timings, gaps } = given
  let paused: string[] | undefined
  // What does not depend on the people is read in the same round trip as their locks.
  const afterEarlierGroups: AfterEarlierGroups = (lock) =>
    given.afterEarlierGroups(async () => {
      const [locks, ids] = await Promise.all([
        lock(),
        pausedRules(tx),
        gaps.load(tx, bundle?.aggregates ?? []),
      ])
      paused = ids
      return locks
    })
  const context = { ...given, afterEarlierGroups }
  const streams = await StreamSequencer.lock(
    tx,
    batches.flatMap(({ position }) => position ?? []),
    now,
  )
  const { due, answers } = sequence(batches, streams)

  // People are looked up only now. With the streams locked, every earlier batch has enrolled its people.
  const expansion = await expandGatewayItems(tx, due, context)
  const expanded = expansion?.batches ?? due
  const valid: ValidItem[] = []
  for (const { items } of expanded) for (const item of items) if (item.kind !== 'rejected') valid.push(item)
  let decisions: Decision[] = []
  const decide = async (triggers: SubjectTriggers): Promise<void> => {
    if (bundle)
      decisions = decisions.concat(await issueDecisions(tx, bundle, triggers, now, sandbox, timings, paused))
  }
  const applied = await applyItems(tx, valid, context, decide)

  let next = 0
  const handled = expanded.map((batch) => ({
    ...batch,
    results: batch.items.map((item) =>
      item.kind === 'rejected' ? item.result : (applied.results[next++] as ItemResult),
    ),
  }))
  const results =
    (await expansion?.finish(handled, applied.subjectIdOf)) ?? handled.map((each) => each.results)
  const resultsOf = (index: number): ItemResult[] => results[index] as ItemResult[]
  await streams.save(tx, resultsOf)
  await countRejections(tx, handled, channel, now)

  await decide(applied.triggers)
  const outcomes = answers.map(
    (answer): Outcome =>
      typeof answer === 'number' ? { status: 'processed', results: resultsOf(answer) } : answer,
  )
  return { outcomes, handled, subjectIdOf: applied.subjectIdOf, decisions, timings }
}
