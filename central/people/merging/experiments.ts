import { exposures, units } from '../../decisions/experiments/assignments/tables.ts'
import { remainders } from '../../events/features/remainders.ts'
import type { RetentionPolicy } from '../../events/retention/policy.ts'
import type { Transaction } from '../../storage/db/database.ts'

/**
 * Gives the person one place in each experiment. The earlier exposure stays, because only that one cannot depend on
 * what a variant did. The person's own unit draws any further variants. Call this before the remainders are moved.
 */
export async function moveAssignments(
  tx: Transaction,
  from: number,
  into: number,
  policy: RetentionPolicy | undefined,
): Promise<void> {
  const [unit] = await tx.find(units, ['subject'], [[from]])
  if (unit) await tx.insert(units, [{ ...unit, subject: into }], 'keep')

  const all = await tx.find(exposures, ['subject'], [[from], [into]])
  for (const theirs of all.filter(({ subject }) => subject === from)) {
    const own = all.find(({ subject, run }) => subject === into && run === theirs.run)
    const isEarlier = !own || theirs.exposed_at < own.exposed_at
    if (isEarlier) await tx.insert(exposures, [{ ...theirs, subject: into }], 'replace')
    // What remains of expired outcomes was counted from the exposure that is dropped.
    const outcomes = (own && policy?.outcomes.get(theirs.run)) || []
    await tx.remove(
      remainders,
      ['subject', 'definition'],
      outcomes.map(({ aggregate }) => [isEarlier ? into : from, aggregate.meaning]),
    )
  }
  for (const table of [units, exposures]) await tx.remove(table, ['subject'], [[from]])
}
