import { QUESTIONS } from '../../central/question-list.ts'
import { Answerer } from '../../central/storage/questions/answerer.ts'

/**
 * Stands in for a question's thread, which would take longer to start than most tests take to run. The task and the
 * replies are still copied as they are between threads.
 */
export function answerInProcess(questions = QUESTIONS) {
  const answerer = new Answerer(questions)
  const begin = (task) => void answerer.answer(structuredClone(task, { transfer: [task.port] }))
  return { begin, hasEnded: false, async end() {} }
}
