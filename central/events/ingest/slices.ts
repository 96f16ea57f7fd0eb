import type { Bundle } from '../../../contracts/bundle.ts'
import type { ItemResult } from '../../../protocols/telemetry/receipt.ts'
import { type DecisionTimings, matchingOnly } from '../../decisions/engine/issue.ts'
import type { DecisionTrigger } from '../../decisions/engine/plan.ts'
import type { Subject } from '../../people/subjects/subjects.ts'
import type { Transaction } from '../../storage/db/database.ts'
import type { SamplingGaps } from '../features/sampling-gaps.ts'
import type { RetentionPolicies } from '../retention/policies.ts'
import { GroupProcessor, type SubjectItem } from './group-processor.ts'

/** A statement costs PostgreSQL a plan, so its slices are larger. */
const SLICE_ITEMS = { sqlite: 250, postgres: 600 }

interface SliceContext {
  bundle: Bundle | undefined
  sandbox: string
  retention: RetentionPolicies
  now: number
  timings: DecisionTimings
  gaps: SamplingGaps
}

/**
 * Applies the items of locked subjects in slices, each with all the items of some subjects. The database writes
 * one slice while central works on the next, and what a slice needed is garbage before the collector must copy it.
 */
export async function processInSlices(
  tx: Transaction,
  items: SubjectItem[],
  { bundle, now, sandbox, retention, timings, gaps }: SliceContext,
) {
  const count = Math.ceil(items.length / SLICE_ITEMS[tx.dialect])
  const slices = Array.from({ length: count }, (): number[] => [])
  items.forEach(({ subject }, index) => void slices[subject.key % count]?.push(index))

  const results: ItemResult[] = Array(items.length)
  const triggers = new Map<Subject, DecisionTrigger[]>()
  const revocations: GroupProcessor['revocations'] = []
  const lane = async (): Promise<void> => {
    for (let slice = slices.pop(); slice; slice = slices.pop()) {
      const processor = new GroupProcessor(bundle, now, sandbox, retention, gaps)
      const own = await processor.run(
        tx,
        slice.map((index) => items[index] as SubjectItem),
      )
      for (let at = 0; at < own.length; at++) results[slice[at] as number] = own[at] as ItemResult
      revocations.push(...processor.revocations)
      const matching = bundle && (await matchingOnly(tx, bundle, processor.triggers, now, timings))
      for (const [subject, each] of matching ?? []) triggers.set(subject, each)
    }
  }
  // With two lanes, one slice's reads are under way while the other's items are applied. Both must have stopped
  // before an error ends the transaction.
  for (const end of await Promise.allSettled([lane(), lane()]))
    if (end.status === 'rejected') throw end.reason
  return { results, triggers, revocations }
}
