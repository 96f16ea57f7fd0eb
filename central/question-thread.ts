import '@ungap/with-resolvers'
import { parentPort } from 'node:worker_threads'
import { QUESTIONS } from './question-list.ts'
import { Answerer } from './storage/questions/answerer.ts'

// The entry point of a thread that answers questions, one at a time.

const answerer = new Answerer(QUESTIONS)
parentPort?.on('message', (task) => answerer.answer(task))
