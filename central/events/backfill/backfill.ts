import type { Bundle } from '../../../contracts/bundle.ts'
import type { Problem } from '../../../daemon/role.ts'
import type { BackfillState } from '../../../protocols/admin/events.ts'
import type { Progress } from '../../../protocols/admin/operation.ts'
import { idOf } from '../../../protocols/canonical.ts'
import { messageOf, PulseError } from '../../../protocols/errors.ts'
import { Job } from '../../../protocols/runtime/job.ts'
import { pause } from '../../../protocols/time.ts'
import { POLL_MS } from '../../decisions/engine/scheduler.ts'
import { lockByKeys, subjects } from '../../people/subjects/subjects.ts'
import type { Transaction } from '../../storage/db/database.ts'
import type { Row } from '../../storage/db/table.ts'
import { backfills, backlogs } from '../features/backlog.ts'
import { readFeatures, saveFeatures } from '../features/store.ts'
import { type BackfillContext, BacklogWorker } from './backlog-worker.ts'
import { BUILD_PAGE, storeTotals } from './build.ts'

type Run = Row<typeof backfills>

const NAME = 'totals'

const definitionsOf = ({ aggregates }: Bundle): string =>
  idOf(aggregates.map(({ fingerprint }) => fingerprint).sort())

async function highestKey(tx: Transaction): Promise<number> {
  const newest = tx.on(subjects).selectFrom('subjects').select('key').orderBy('key', 'desc').limit(1)
  return (await newest.executeTakeFirst())?.key ?? 0
}

/** Locks and returns the backfill for a bundle's definitions. It begins one if the last was for others. */
async function runFor(tx: Transaction, bundle: Bundle): Promise<Run> {
  await tx.exclusive('backfill')
  const [[last], definitions] = [await tx.find(backfills, ['name'], [[NAME]]), definitionsOf(bundle)]
  if (last?.definitions === definitions) return last
  const run = {
    name: NAME,
    definitions,
    after_subject: (await highestKey(tx)) > 0 ? 0 : null,
    is_cancelled: 0,
  }
  await tx.insert(backfills, [run], 'replace')
  return run
}

/**
 * Gives everyone the totals of a new or changed metric, and works off backlogs, which come first. No decision depends
 * on the former: whoever it has not reached gets their totals with their next event.
 */
export class Backfill {
  /** The last error, until a round succeeds again. */
  #failure: string | undefined
  readonly #backlogs: BacklogWorker
  readonly #job: Job
  /** The bundle whose backfill is known to be complete. */
  #settled: Bundle | undefined

  constructor(private readonly init: BackfillContext & { realBundle(): Promise<Bundle | undefined> }) {
    this.#backlogs = new BacklogWorker(init)
    const round = async (signal: AbortSignal): Promise<number> => {
      const hasMore =
        !init.blocker() && ((await this.#backlogs.runRound(signal)) || (await this.#runPage(signal)))
      this.#failure = undefined
      return hasMore ? 0 : POLL_MS
    }
    this.#job = new Job(round, (error) => {
      const failure = messageOf(error) || String(error)
      if (failure !== this.#failure) init.log.error({ error: failure }, 'cannot build totals')
      this.#failure = failure
    })
  }

  get problem(): Problem | undefined {
    return this.#failure === undefined ? undefined : { code: 'backfill_failing', message: this.#failure }
  }

  start(): void {
    this.#job.wake()
  }

  stop(): Promise<void> {
    return this.#job.stop()
  }

  /** Resumes the backfill if it was cancelled, and resolves once it is over and no backlog is left. */
  async follow(signal: AbortSignal, onProgress?: (progress: Progress) => void): Promise<BackfillState> {
    await this.#setCancelled(0)
    for (; ; await pause(POLL_MS, signal)) {
      signal.throwIfAborted()
      const bundle = await this.#bundle()
      const { run, total, backlog } = await this.init.database.transaction(async (tx) => ({
        run: await runFor(tx, bundle),
        total: await highestKey(tx),
        backlog: await tx.on(backlogs).selectFrom('backlogs').selectAll().limit(1).executeTakeFirst(),
      }))
      if (run.is_cancelled) return { state: 'cancelled' }
      if (run.after_subject === null && !backlog) return { state: 'complete' }
      const reason = this.init.blocker()?.message ?? this.#failure
      if (reason)
        throw new PulseError('backfill_failing', `the backfill cannot go on for now: ${reason}`, 'unknown')
      onProgress?.({ done: run.after_subject ?? total, total, phase: 'building totals' })
    }
  }

  async cancel(): Promise<BackfillState> {
    return { state: (await this.#setCancelled(1)) ? 'cancelled' : 'complete' }
  }

  async #bundle(): Promise<Bundle> {
    const bundle = await this.init.realBundle()
    if (!bundle)
      throw new PulseError('no_contract', 'central has no contract to take the metrics from', 'unknown')
    return bundle
  }

  /** Returns whether the backfill has subjects left. */
  async #setCancelled(is_cancelled: 0 | 1): Promise<boolean> {
    const bundle = await this.#bundle()
    const isOpen = await this.init.database.transaction(async (tx) => {
      const run = await runFor(tx, bundle)
      if (run.after_subject !== null) await tx.insert(backfills, [{ ...run, is_cancelled }], 'replace')
      return run.after_subject !== null
    })
    this.#job.wake()
    return isOpen
  }

  /** Builds and stores the totals of the next subjects. Returns whether there were any. */
  async #runPage(signal: AbortSignal): Promise<boolean> {
    const { database, questions, realBundle, mayAct } = this.init
    const bundle = await realBundle()
    if (!bundle || bundle === this.#settled || !mayAct()) return false
    const { after_subject: after, is_cancelled } = await database.transaction((tx) => runFor(tx, bundle))
    if (after === null) this.#settled = bundle
    if (after === null || is_cancelled) return false

    const { built, long, next } = await questions.ask(BUILD_PAGE, { bundle, after }, { signal })
    await storeTotals(database, bundle, built, signal)
    await database.transaction(async (tx) => {
      const run = await runFor(tx, bundle)
      const locked = await lockByKeys(tx, long)
      const loaded = await readFeatures(
        tx,
        bundle,
        long.filter((key) => locked.has(key)),
      )
      for (const running of loaded.values()) running.fallBehind()
      await saveFeatures(tx, loaded)
      if (run.after_subject === after)
        await tx.insert(backfills, [{ ...run, after_subject: next ?? null }], 'replace')
    })
    return true
  }
}
