import { searchProblems } from '../../../contracts/privacy/searches.ts'
import type { ShadowRunOutcome } from '../../../protocols/admin/shadow.ts'
import { messageOf, PulseError } from '../../../protocols/errors.ts'
import { Job } from '../../../protocols/runtime/job.ts'
import { MINUTE, SECOND } from '../../../protocols/time.ts'
import { appendRecords, metaEntry } from '../../audit/log.ts'
import type { Core } from '../../core.ts'
import type { Transaction } from '../../storage/db/database.ts'
import type { Period } from '../insights/period.ts'
import { COHORT_AGGREGATION } from './cohorts.ts'
import { JobType, ShadowFindings, type ShadowJob } from './findings.ts'
import { erasePseudonyms } from './pseudonyms.ts'
import {
  advance,
  arbitrate,
  closeOrphans,
  describeRun,
  dropOldCandidates,
  lockCompetingRuns,
  openRun,
  type RunEnding,
  type ShadowRun,
  storeFindings,
} from './runs.ts'
import { HELD_BACK, isOwed, owedWeeks } from './schedule.ts'
import { SEARCH_MINING } from './searches.ts'
import { runs } from './tables.ts'

const JOBS: Record<JobType, ShadowJob> = {
  decision_pattern_mining: SEARCH_MINING,
  cohort_aggregation: COHORT_AGGREGATION,
}

/** While central may not act, the runner checks again after this long. */
const HELD_BACK_DELAY = 5 * SECOND

/** How often a run that is under way says so. */
const HEARTBEAT = 10 * SECOND

/** Runs the two weekly jobs, when they are due and when someone asks. */
export class ShadowRunner {
  readonly #stopping = new AbortController()
  readonly #working = new Set<Promise<unknown>>()
  readonly #schedule: Job
  /**
   * The ways in which the bundle in force uses searches for more than observation. Central runs the bundle
   * anyway.
   */
  problems: string[] = []
  #recovering: Promise<void> | undefined

  constructor(private readonly core: Core) {
    const onError = (error: unknown): void =>
      core.log.error({ error: messageOf(error) }, 'cannot run the shadow jobs')
    this.#schedule = new Job(() => this.#runWhatIsDue(), onError, MINUTE)
  }

  start(): void {
    this.#schedule.wake()
  }

  async stop(): Promise<void> {
    this.#stopping.abort()
    await Promise.allSettled([this.#schedule.stop(), ...this.#working])
  }

  run(week: Period, requestedBy: string): Promise<ShadowRunOutcome[]> {
    const work = this.#invoke(week, requestedBy)
      .then((outcomes) => this.#erasePseudonyms().then(() => outcomes))
      .finally(() => this.#working.delete(work))
    this.#working.add(work)
    return work
  }

  /** Runs the jobs that are due, and returns how long to wait. */
  async #runWhatIsDue(): Promise<number> {
    const { database, state, peer, clock, mayAct, restriction } = this.core
    const bundle = await this.core.realBundle()
    this.problems = bundle
      ? searchProblems(bundle, this.core.config.shadow).map(({ message }) => message)
      : []
    await this.#recover()
    // Either central cannot tell which week it is, or it has only just started and is about to hear from its
    // peers.
    const code = restriction()?.code
    if (code === 'clock_skew' || (code === 'no_peer' && !peer.vouched?.problem)) return HELD_BACK_DELAY
    const isHeldBack = !mayAct()
    const weeks = await database.transaction(async (tx) => {
      await closeOrphans(tx, clock())
      if (!isHeldBack) await dropOldCandidates(tx, clock())
      return owedWeeks(tx, state.flags.created_at ?? Infinity, isHeldBack, clock())
    })
    for (const week of weeks) if (!this.#stopping.signal.aborted) await this.#invoke(week, null)
    await this.#erasePseudonyms()
    return isHeldBack ? HELD_BACK_DELAY : MINUTE
  }

  async #erasePseudonyms(): Promise<void> {
    if (this.core.mayAct()) await erasePseudonyms(this.core, this.#stopping.signal)
  }

  /**
   * Closes the runs that this replica left open before it started. This must happen before any run of this
   * process.
   */
  #recover(): Promise<void> {
    const { database, replica, clock } = this.core
    this.#recovering ??= database
      .transaction((tx) => closeOrphans(tx, clock(), replica))
      .catch((error: unknown) => {
        this.#recovering = undefined
        throw error
      })
    return this.#recovering
  }

  async #invoke(week: Period, requested_by: string | null): Promise<ShadowRunOutcome[]> {
    const { database, config, replica, clock, mayAct } = this.core
    await this.#recover()
    const outcomes: ShadowRunOutcome[] = []
    for (const job_type of JobType.options) {
      // The row commits in its own transaction, so there is a trace whatever happens next.
      const run = await database.transaction(async (tx) => {
        if (
          requested_by === null &&
          !isOwed(await lockCompetingRuns(tx, job_type, week.from), !mayAct(), clock())
        )
          return undefined
        return openRun(tx, { job_type, mode: config.shadow.mode, requested_by, replica }, week, clock())
      })
      if (!run) continue
      const message = await this.#carryOut(run, JOBS[job_type], week).catch((error) => this.#fail(run, error))
      const [closed] = await database.transaction((tx) => tx.find(runs, ['run_id'], [[run.run_id]]))
      outcomes.push({ ...describeRun(closed as ShadowRun), message })
    }
    return outcomes
  }

  async #carryOut(run: ShadowRun, job: ShadowJob, week: Period): Promise<undefined> {
    const { database, questions, bundleInForce, blocker, restriction, clock } = this.core
    const config = this.core.config.shadow
    const skip = (reason: string): Promise<undefined> =>
      database.transaction((tx) => this.#close(tx, run, { status: 'skipped', reason }))
    if (run.mode === 'off') return skip('mode_off')
    if (run.mode !== 'shadow')
      throw new PulseError(
        'unknown_mode',
        `central.shadow.mode is "${run.mode}"; it must be "off" or "shadow"`,
      )
    const blocked = blocker() ?? restriction()
    if (blocked) throw new PulseError(run.requested_by === null ? HELD_BACK : blocked.code, blocked.message)
    const lost = await database.transaction((tx) => arbitrate(tx, run, clock()))
    if (lost) return skip(lost)

    const alive = (tx: Transaction): Promise<void> => advance(tx, run, { alive_at: clock() })
    const query = { bundle: await bundleInForce(), now: clock(), asked: { week, config } }
    const orphaned = new AbortController()
    const signal = AbortSignal.any([this.#stopping.signal, orphaned.signal])
    const heartbeat = setInterval(
      () => database.transaction(alive).catch((error) => orphaned.abort(error)),
      HEARTBEAT,
    )
    const found = await questions.ask(job, query, { signal }).finally(() => clearInterval(heartbeat))
    const { data: findings } = ShadowFindings.safeParse(found)
    if (!findings)
      throw new PulseError('leakage_detected', 'the findings of the job hold data that may not be stored')
    return database.transaction(async (tx) => {
      await alive(tx)
      return this.#close(
        tx,
        run,
        { status: 'completed', reason: null },
        await storeFindings(tx, run, findings),
      )
    })
  }

  async #fail(run: ShadowRun, error: unknown): Promise<string> {
    const cause = error instanceof PulseError ? error.code : 'internal_error'
    const reason = this.#stopping.signal.aborted ? 'interrupted' : cause
    this.core.log.error({ job_type: run.job_type, reason, error: messageOf(error) }, 'a shadow run failed')
    if (reason !== 'orphaned')
      await this.core.database.transaction((tx) => this.#close(tx, run, { status: 'failed', reason }))
    return error instanceof PulseError ? error.message : "see the node's log"
  }

  async #close(
    tx: Transaction,
    run: ShadowRun,
    ending: RunEnding,
    counters: object = {},
  ): Promise<undefined> {
    const now = this.core.clock()
    await advance(tx, run, { ...ending, closed_at: now, counters: JSON.stringify(counters) })
    if (ending.status === 'skipped' || !this.core.mayAct()) return
    const { run_id, job_type, mode, week } = describeRun(run)
    await appendRecords(tx, [metaEntry('shadow.run', now, { run_id, job_type, mode, week, ...ending })])
  }
}
