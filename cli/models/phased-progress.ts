import type { Output } from '../output.ts'
import { Progress } from '../progress.ts'

/** A new bar for each phase, since one phase's pace says nothing of the next. */
export class PhasedProgress {
  #current: { phase: string; bar: Progress } | undefined

  constructor(private readonly output: Output) {}

  update(phase: string, done: number, total: number): void {
    if (total === 0) return
    if (this.#current?.phase !== phase) {
      this.stop()
      this.#current = { phase, bar: new Progress(this.output, total) }
    }
    this.#current.bar.update(done, phase)
  }

  stop(): void {
    this.#current?.bar.stop()
  }
}
