import type { Progress } from '../../../protocols/admin/operation.ts'
import type { Transaction } from '../db/database.ts'

// A question is work that only reads, and may read much. It is declared here, listed in
// `central/question-list.ts`, and asked through `Questions`. Its input and its answer are copied between threads,
// so they must be plain data. The exception is a `Bundle` that is a field of the input, which is compiled again.

const snapshots = new WeakSet<Transaction>()

/** Whether a transaction is a question's, so that code which would also save what it has worked out must not. */
export const isSnapshot = (tx: Transaction): boolean => snapshots.has(tx)

export function asSnapshot(tx: Transaction): Transaction {
  snapshots.add(tx)
  return tx
}

export interface QuestionContext {
  /**
   * The whole database as of one moment. It takes no locks, even if asked to, and refuses writes. A question is
   * stopped between statements, so each should take well under a second.
   */
  tx: Transaction
  /** Throws once the question is to stop. Call it often in long work that runs no statements. */
  throwIfStopped(): void
  /** Reports how far the work is. It too throws once the question is to stop. */
  progress(done: number, total: number, phase?: Progress['phase']): void
  /** Gives the snapshot up early, before long work that reads nothing more. */
  endSnapshot(): Promise<void>
  /** Whether the question has been restarted so often that it should hand over what it has as soon as it can. */
  isStarved: boolean
}

export interface QuestionTraits {
  /**
   * The answer says nothing about any one person. If erasures keep restarting such a question, it is allowed to
   * finish in the end, and they wait for it.
   */
  isAggregate?: boolean
  /** The question is never sent to a read replica. */
  needsPrimary?: boolean
  /** Decisions wait for the answer, so the question has a thread that no other kind can take. */
  isUrgent?: boolean
}

export interface StreamedQuestion<Input, Piece> extends QuestionTraits {
  name: string
  /**
   * Yields the answer in pieces of up to a few megabytes. After an erasure, or a long wait for the consumer, it is
   * run again on a new snapshot. It must then go on after `last`, the last piece that was handed over.
   */
  pieces(context: QuestionContext, input: Input, last: Piece | undefined): AsyncGenerator<Piece, void>
}

export interface Question<Input, Answer> extends StreamedQuestion<Input, Answer> {
  /** Answers within another question. */
  answer(context: QuestionContext, input: Input): Promise<Answer>
}

export function question<Input extends object, Answer>(
  name: string,
  answer: Question<Input, Answer>['answer'],
  traits: QuestionTraits = {},
): Question<Input, Answer> {
  async function* pieces(context: QuestionContext, input: Input): AsyncGenerator<Answer, void> {
    yield await answer(context, input)
  }
  return { name, answer, pieces, ...traits }
}

export function streamedQuestion<Input extends object, Piece>(
  name: string,
  pieces: StreamedQuestion<Input, Piece>['pieces'],
  traits: Pick<QuestionTraits, 'needsPrimary'> = {},
): StreamedQuestion<Input, Piece> {
  return { name, pieces, ...traits }
}
