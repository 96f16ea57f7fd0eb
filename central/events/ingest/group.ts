// A group is the batches of one channel that ingest writes in one transaction.

import type { ItemResult, Outcome } from '../../../protocols/telemetry/receipt.ts'
import type { DecisionTimings } from '../../decisions/engine/issue.ts'
import type { Decision } from '../../decisions/engine/plan.ts'
import type { EnrolmentStatus } from '../../people/identity/enrolment.ts'
import type { Person, SubjectId } from '../../people/identity/identifiers.ts'
import type { BatchRejection } from './contract-cache.ts'
import type { BatchPosition } from './streams.ts'
import type { ValidatedItem } from './validate.ts'

export interface PreparedBatch {
  source: string
  position: BatchPosition | undefined
  items: ValidatedItem[]
  /** A refused batch still advances its stream, so that it blocks no later one. Its revocations still apply. */
  refusal: BatchRejection | undefined
}

/** An item that has passed validation. */
export type ValidItem = Exclude<ValidatedItem, { kind: 'rejected' }>

/** What identity mapping knows about each person of a group whom the cache did not know. */
export type Enrolments = ReadonlyMap<Person, EnrolmentStatus>

export interface GroupResult {
  /** The answer to each batch, in the order of the batches. */
  outcomes: Outcome[]
  /** The batches that were applied, with a result for each item. Repeats and early batches are left out. */
  handled: (PreparedBatch & { results: ItemResult[] })[]
  subjectIdOf(person: Person): SubjectId | undefined
  decisions: Decision[]
  timings: DecisionTimings
}
