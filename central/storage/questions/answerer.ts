import { once } from 'node:events'
import type { Bundle } from '../../../contracts/bundle.ts'
import { loadBundle } from '../../../contracts/compile.ts'
import { messageOf, PulseError } from '../../../protocols/errors.ts'
import { explainDamage } from '../db/damage.ts'
import { type BundleBytes, erasureStamp, type Reply, type Task } from './messages.ts'
import type { QuestionContext, StreamedQuestion } from './question.ts'
import { openSnapshot } from './snapshot.ts'

const PROGRESS_INTERVAL = 100
/** Enough for the bundle in force and a draft. */
const BUNDLES_KEPT = 2

/** The side of a question that runs on its thread. */
export class Answerer {
  #bundles: Bundle[] = []

  constructor(private readonly questions: readonly StreamedQuestion<never, unknown>[]) {}

  async answer(task: Task): Promise<void> {
    const outcome = await this.#sendPieces(task).then(
      (): Reply => ({ kind: 'end' }),
      (cause: unknown): Reply => {
        const error = explainDamage("central's database", cause)
        const { code, answer } = error instanceof PulseError ? error : ({} as Partial<PulseError>)
        return { kind: 'failure', message: messageOf(error), code, answer }
      },
    )
    task.port.postMessage(outcome)
    task.port.close()
  }

  async #sendPieces({ name, input, bundles, last, isStarved, source, stop, port }: Task): Promise<void> {
    const question = this.questions.find((each) => each.name === name)
    if (!question) throw new Error(`the question "${name}" is not listed`)
    const compiled = Object.entries(bundles).map(([field, bytes]) => [field, this.#compiled(bytes)])
    const post = (reply: Reply): void => port.postMessage(reply)
    const check = (): void => {
      if (Atomics.load(stop, 0) === 1) throw new Error('the question was stopped')
    }

    let reported: { at: number; phase?: string | undefined } = { at: -Infinity }
    const progress: QuestionContext['progress'] = (done, total, phase) => {
      check()
      const at = performance.now()
      if (done < total && phase === reported.phase && at < reported.at + PROGRESS_INTERVAL) return
      reported = { at, phase }
      post({ kind: 'progress', progress: { done, total, phase } })
    }

    check()
    const { tx, close } = await openSnapshot(source, check)
    try {
      post({ kind: 'begun', erasures: await erasureStamp(tx) })
      const given = { ...input, ...Object.fromEntries(compiled) } as never
      const context = { tx, throwIfStopped: check, progress, endSnapshot: close, isStarved }
      for await (const piece of question.pieces(context, given, last)) {
        check()
        post({ kind: 'piece', piece })
        await once(port, 'message')
        check()
      }
    } finally {
      await close()
    }
  }

  #compiled({ id, artifacts }: BundleBytes): Bundle {
    const bundle = this.#bundles.find((each) => each.id === id) ?? loadBundle(id, artifacts)
    this.#bundles = [...new Set([bundle, ...this.#bundles])].slice(0, BUNDLES_KEPT)
    return bundle
  }
}
