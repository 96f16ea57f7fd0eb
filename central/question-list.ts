import type { StreamedQuestion } from './storage/questions/question.ts'

/** Every question that central can ask. A question's thread loads only these, and what they import. */
export const QUESTIONS: StreamedQuestion<never, unknown>[] = []
