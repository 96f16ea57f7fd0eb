import type { Bundle } from '../../../contracts/bundle.ts'
import type { Experiment } from '../../../contracts/experiments/experiment.ts'
import { messageOf } from '../../../protocols/errors.ts'
import { Job } from '../../../protocols/runtime/job.ts'
import { DAY, MINUTE } from '../../../protocols/time.ts'
import type { Questions } from '../../storage/questions/questions.ts'
import { type BackgroundContext, POLL_MS } from '../engine/scheduler.ts'
import { claimAnalysis, forgetOldRuns, recordAnalysis } from './analyses.ts'
import { EXPERIMENT_ANALYSIS } from './questions.ts'

/**
 * Analyses each experiment every quarter of an hour. It stops one that breaches a guardrail, updates a
 * bandit's weights, and concludes one that has ended.
 */
export class ExperimentMonitor {
  /** The last error, until a pass succeeds again. Meanwhile at least one guardrail is not being checked. */
  failure: string | undefined
  /** For each bundle and run, the period in which no analysis is due and the database need not be asked. */
  readonly #idlePeriods = new Map<string, { from: number; until: number }>()
  /** The runs whose analysis this replica claimed and did not finish. */
  readonly #unfinished = new Set<string>()
  #forgetsAt = -Infinity
  readonly #job: Job

  constructor(private readonly init: BackgroundContext & { questions: Questions }) {
    this.#job = new Job(
      (signal) => this.#pass(signal),
      (error) => {
        this.failure = messageOf(error) || String(error)
        init.log.error({ error: this.failure }, 'cannot analyse the experiments')
      },
      MINUTE,
    )
  }

  start(): void {
    this.#job.wake()
  }

  stop(): Promise<void> {
    return this.#job.stop()
  }

  async #pass(signal: AbortSignal): Promise<number> {
    const { database, peer, channels, bundleOf, mayAct, clock } = this.init
    if (!mayAct()) return POLL_MS
    // The analyses postpone the deletion of running experiments' exposures, but only as of their own times.
    const began = clock()
    // One experiment that cannot be analysed must not leave the others' guardrails unchecked.
    const errors: unknown[] = []
    for (const channel of channels) {
      const bundle = await bundleOf(channel, clock())
      for (const experiment of bundle?.experiments.values() ?? [])
        await this.#analyse(bundle as Bundle, experiment, signal).catch((error) => errors.push(error))
    }
    if (errors.length > 0) throw errors[0]
    if (began >= this.#forgetsAt && peer.mayDelete()) {
      await database.transaction((tx) => forgetOldRuns(tx, began))
      this.#forgetsAt = began + DAY
    }
    this.failure = undefined
    return POLL_MS
  }

  async #analyse(bundle: Bundle, experiment: Experiment, signal: AbortSignal): Promise<void> {
    const { database, questions, clock } = this.init
    const [key, now] = [`${bundle.id} ${experiment.run}`, clock()]
    if (signal.aborted || experiment.isDraft || now < experiment.split.starts_at) return
    const idle = this.#idlePeriods.get(key)
    if (idle && idle.from <= now && now < idle.until) return
    const claim = this.#unfinished.has(key)
      ? 'claimed'
      : await database.transaction((tx) => claimAnalysis(tx, experiment, now))
    if (claim !== 'claimed') return void this.#idlePeriods.set(key, { from: now, until: claim })
    this.#unfinished.add(key)
    const began = performance.now()
    const found = await questions.ask(EXPERIMENT_ANALYSIS, { bundle, now, asked: experiment.id }, { signal })
    const tookMs = performance.now() - began
    await database.transaction((tx) => recordAnalysis(tx, experiment, found, { now: clock(), tookMs }))
    this.#unfinished.delete(key)
  }
}
