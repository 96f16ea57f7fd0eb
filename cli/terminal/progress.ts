import { SingleBar } from 'cli-progress'
import type { Progress } from '../../protocols/admin/operation.ts'
import type { Output } from './output.ts'

/** A progress bar on standard error. It draws nothing unless that is a terminal. */
export class ProgressBar {
  readonly #bar = new SingleBar({
    format: '{bar} {percentage}% | {label} | {eta_formatted} left',
    barCompleteChar: '█',
    barIncompleteChar: '░',
    clearOnComplete: true,
    linewrap: true,
    etaBuffer: 500,
  })

  constructor(
    private readonly output: Output,
    total: number,
  ) {
    if (total > 0) this.#bar.start(total, 0, { label: 'starting' })
  }

  update(done: number, label: string): void {
    this.#bar.update(done, { label })
  }

  /** Prints a line above the bar. */
  note(text: string): void {
    if (process.stderr.isTTY) process.stderr.write('\r\x1b[K')
    this.output.note(text)
  }

  stop(): void {
    this.#bar.stop()
  }
}

/** Shows a bar for as long as a call to a node reports progress. Ctrl-C closes the connection, which ends the work. */
export async function withProgress<T>(
  output: Output,
  call: (options: { onProgress(progress: Progress): void }) => Promise<T>,
): Promise<T> {
  let bar: ProgressBar | undefined
  const onProgress = ({ done, total, phase = 'reading' }: Progress): void => {
    bar ??= new ProgressBar(output, 1)
    bar.update(total > 0 ? done / total : 0, phase)
  }
  try {
    return await call({ onProgress })
  } finally {
    bar?.stop()
  }
}
