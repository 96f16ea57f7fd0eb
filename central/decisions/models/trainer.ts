import type { Question } from '../../storage/questions/question.ts'
import type { AskOptions, Questions } from '../../storage/questions/questions.ts'
import type { ModelQuery } from './questions.ts'

export type TrainerRequest = ModelQuery & AskOptions

/** Trains models and measures drift, one at a time, since each holds many examples in memory. */
export class Trainer {
  #last: Promise<unknown> = Promise.resolve()

  constructor(private readonly questions: Questions) {}

  run<Result>(
    work: Question<ModelQuery, Result>,
    { signal, onProgress, ...query }: TrainerRequest,
  ): Promise<Result> {
    const result = this.#last.then(() => this.questions.ask(work, query, { signal, onProgress }))
    this.#last = result.catch(() => {})
    return result
  }
}
